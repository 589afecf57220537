//! `in_batches` and `paced`.

use std::io::{self, Cursor, Read, Seek, SeekFrom, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::rig::*;

#[test]
fn batches_grow_from_one_and_their_counts_are_summed() {
    let rig = Rig::new();
    let (mut left, mut last_count) = (100_000, 0);
    let sum = rig.scheduler.pacer(&rig.cancel).in_batches(|limit| {
        assert!((1..=(2 * last_count).max(1)).contains(&limit), "{limit} after {last_count}");
        last_count = limit.min(left).min(700);
        left -= last_count;
        Ok::<_, io::Error>(last_count)
    });
    assert_eq!(sum.unwrap(), 100_000);
}

#[test]
fn there_is_a_checkpoint_before_each_batch() {
    let (rig, calls) = (Rig::new(), Arc::new(AtomicUsize::new(0)));
    let counted = calls.clone();
    let task = rig.task("a").spawn(move |ctx| {
        let mut requests = Vec::new();
        ctx.in_batches(|_| {
            if counted.fetch_add(1, Relaxed) == 2 {
                requests.push(ctx.scheduler().request());
            }
            Ok::<_, String>(1)
        })?;
        Ok(())
    });
    rig.settle();
    rig.cancel.cancel();
    assert_eq!((task.unwrap().wait(), calls.load(Relaxed)), (Outcome::Cancelled, 3));
}

#[test]
fn an_error_or_a_panic_in_a_batch_ends_the_loop_and_is_reported() {
    let rig = Rig::new();
    let fails = rig.task("a").spawn(|ctx| ctx.in_batches(|_| Err("disk full")).map(drop));
    let panics =
        rig.task("b").spawn(|ctx| ctx.in_batches::<String>(|_| panic!("bad row")).map(drop));
    assert_eq!(fails.unwrap().wait(), Outcome::Failed("disk full".into()));
    assert_eq!(panics.unwrap().wait(), Outcome::Panicked("bad row".into()));
}

/// Records the length of each call, and takes so long for each byte.
struct Slow {
    nanos_per_byte: u64,
    lengths: Vec<usize>,
}

impl Write for Slow {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        support::work::compute(TICK * (self.nanos_per_byte * bytes.len() as u64) as u32);
        self.lengths.push(bytes.len());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn each_paced_call_is_kept_short() {
    let rig = Rig::new();
    let lengths_for = |nanos_per_byte, total| {
        let slow = Slow { nanos_per_byte, lengths: Vec::new() };
        let mut writer = rig.scheduler.pacer(&rig.cancel).paced(slow);
        writer.write_all(&vec![0; total]).unwrap();
        let mut lengths = writer.into_inner().lengths;
        assert_eq!(lengths.iter().sum::<usize>(), total);
        lengths.sort_unstable();
        lengths
    };
    assert_eq!(lengths_for(0, 16 << 20).last(), Some(&(64 << 10)));
    let slow = lengths_for(100, 1 << 20);
    assert!(slow[slow.len() / 2] <= 4096, "{slow:?}");
}

#[test]
fn paced_changes_no_byte_and_gives_access_to_what_is_inside() {
    let rig = Rig::new();
    let pacer = rig.scheduler.pacer(&rig.cancel);
    let bytes = Vec::from_iter((0..300_000u32).map(|number| (number % 251) as u8));
    let mut file = pacer.paced(Cursor::new(Vec::new()));
    io::copy(&mut pacer.paced(bytes.as_slice()), &mut file).unwrap();
    assert_eq!(file.get_ref().get_ref(), &bytes);
    file.get_mut().get_mut().truncate(10);
    file.seek(SeekFrom::Start(7)).unwrap();
    assert_eq!((file.read(&mut []).unwrap(), io::read_to_string(file).unwrap().len()), (0, 3));
}

#[test]
fn a_paced_copy_gives_way_and_a_cancel_ends_it() {
    let rig = Rig::new();
    let _request = rig.scheduler.request();
    let task = rig.task("a").spawn(|ctx| {
        let error = io::copy(&mut ctx.paced(io::repeat(0)), &mut io::sink()).unwrap_err();
        assert!(error.get_ref().unwrap().is::<Cancelled>());
        Ok(ctx.paced(io::sink()).write_all(b"more")?)
    });
    rig.settle();
    rig.cancel.cancel();
    assert_eq!(task.unwrap().wait_timeout(PATIENCE), Some(Outcome::Cancelled));
}
