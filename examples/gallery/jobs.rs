//! The background work: a scan that can stop anywhere, and a nightly backup.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use flate2::CrcWriter;
use offpeak::{CancelToken, Context, OnDuplicate, Retry, Scheduler, TaskResult};

use crate::index::Index;

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);

/// Both tasks are unique, so that a request can `find` them by name.
pub fn add_scan(scheduler: &Scheduler, index: Arc<Index>, photos: PathBuf) -> TaskResult {
    scheduler
        .task(&CancelToken::new(), "scan")
        .unique(OnDuplicate::Keep)
        .after(Duration::ZERO)
        .every(15 * MINUTE)
        .when_idle(Duration::from_secs(2), MINUTE)
        .spawn(move |ctx| {
            index_new_photos(ctx, &index, &photos)?;
            forget_deleted_photos(ctx, &index, &photos)
        })?;
    Ok(())
}

/// If the machine is off at 03:00, the backup runs in the first lull after it is switched on.
pub fn add_backup(
    scheduler: &Scheduler,
    index: Arc<Index>,
    photos: PathBuf,
    archive: PathBuf,
) -> TaskResult {
    scheduler
        .task(&CancelToken::new(), "backup")
        .unique(OnDuplicate::Keep)
        .cron("0 3 * * *")
        .catch_up(index.last_run("backup")?)
        .when_idle(MINUTE, 15 * MINUTE)
        .lane("backup") // So that it need not wait for a long scan.
        .timeout(4 * HOUR)
        .retry(Retry::attempts(3).backoff(10 * MINUTE, HOUR))
        .spawn(move |ctx| {
            let began = ctx.wall_time();
            back_up(ctx, &photos, &archive)?;
            Ok(index.set_last_run("backup", began)?)
        })?;
    Ok(())
}

/// Each photo is committed by itself, so the next scan passes over all that an interrupted one has done.
fn index_new_photos(ctx: &Context, index: &Index, photos: &Path) -> TaskResult {
    let mut names = Vec::new();
    for entry in fs::read_dir(photos)? {
        ctx.checkpoint()?;
        // A name that is not Unicode could not be listed as JSON.
        if let Ok(name) = entry?.file_name().into_string() {
            names.push(name);
        }
    }
    for (done, name) in (0..).zip(&names) {
        ctx.progress(done, names.len() as u64);
        ctx.checkpoint()?;
        // One bad file must not keep the rest out.
        if let Err(error) = index_photo(ctx, index, photos, name) {
            ctx.checkpoint()?; // Unless it was a cancel.
            log::warn!("cannot index {name:?}: {error}");
        }
    }
    Ok(())
}

fn index_photo(ctx: &Context, index: &Index, photos: &Path, name: &str) -> TaskResult {
    let path = photos.join(name);
    let metadata = fs::metadata(&path)?;
    if metadata.is_file() && !index.is_current(name, metadata.modified()?)? {
        let mut checksum = CrcWriter::new(io::sink());
        io::copy(&mut ctx.paced(File::open(&path)?), &mut checksum)?;
        index.put(name, metadata.modified()?, checksum.crc().sum())?;
    }
    Ok(())
}

fn forget_deleted_photos(ctx: &Context, index: &Index, photos: &Path) -> TaskResult {
    let mut last_id = 0;
    ctx.in_batches(|limit| {
        let batch = index.photos(last_id, limit as i64)?;
        for photo in &batch {
            last_id = photo.id;
            if !photos.join(&photo.name).try_exists()? {
                index.remove(photo.id)?;
            }
        }
        anyhow::Ok(batch.len())
    })?;
    Ok(())
}

/// tar and its gzip are stopped while requests need the core, and killed at shutdown.
fn back_up(ctx: &Context, photos: &Path, archive: &Path) -> TaskResult {
    let partial = archive.with_extension("partial");
    let mut tar = Command::new("tar");
    tar.args(["-czf", "-", "."]).current_dir(photos);
    tar.stdin(Stdio::null()).stdout(File::create(&partial)?).stderr(Stdio::piped());
    let output = ctx.run_command(&mut tar)?;
    if !output.status.success() {
        return Err(format!("tar: {}", String::from_utf8_lossy(&output.stderr).trim()).into());
    }
    Ok(fs::rename(partial, archive)?) // A cancel or a crash leaves the last good archive alone.
}
