//! `CancelToken`.

use std::sync::Barrier;
use std::thread;

use crossbeam_channel::{TryRecvError, never, select};

use crate::rig::*;

#[test]
fn cancel_reaches_descendants_and_nobody_else() {
    let root = CancelToken::new();
    let (before, middle, after) = (root.child(), root.child(), root.child());
    let (child, other_child) = (middle.child(), middle.child());
    let grandchild = child.child();
    child.cancel();
    assert!(grandchild.is_cancelled());
    assert!(!other_child.is_cancelled());
    middle.clone().cancel();
    assert!(middle.is_cancelled());
    assert!(other_child.is_cancelled());
    assert!(middle.child().is_cancelled());
    assert!(![&root, &before, &after].iter().any(|token| token.is_cancelled()));
    root.cancel();
    assert!(before.is_cancelled());
    assert!(after.is_cancelled());
}

#[test]
fn dropping_a_token_cancels_nothing_and_cuts_nobody_off() {
    let root = CancelToken::new();
    let grandchild = root.child().child();
    let receiver = root.child().receiver();
    let orphan = CancelToken::new().receiver().clone();
    assert!(!grandchild.is_cancelled());
    assert_eq!([receiver.try_recv(), orphan.try_recv()], [Err(TryRecvError::Empty); 2]);
    root.cancel();
    assert!(grandchild.is_cancelled());
    assert_eq!(receiver.try_recv(), Err(TryRecvError::Disconnected));
}

#[test]
fn a_deep_chain_needs_no_stack() {
    let mut chain = vec![CancelToken::new()];
    for depth in 0..100_000 {
        chain.push(chain[depth].child());
    }
    chain[0].cancel();
    assert!(chain.iter().all(CancelToken::is_cancelled));
}

#[test]
fn every_descendant_is_cancelled_when_any_of_two_racing_calls_returns() {
    let root = CancelToken::new();
    let children: Vec<_> = (0..20_000).map(|_| root.child()).collect();
    let barrier = Barrier::new(2);
    let race = || {
        barrier.wait();
        root.cancel();
        assert!(children.iter().rev().all(CancelToken::is_cancelled));
    };
    thread::scope(|scope| drop([scope.spawn(race), scope.spawn(race)]));
}

#[test]
fn cancel_wakes_every_kind_of_sleeper() {
    let rig = Rig::new();
    let token = CancelToken::new();
    let (plain, timed, child) = (token.clone(), token.clone(), token.child());
    let sleepers = [
        rig.schedule("wait", (ZERO, ZERO), move |_| {
            plain.wait();
            Ok(())
        }),
        rig.schedule("timeout", (ZERO, ZERO), move |_| {
            assert!(timed.wait_timeout(NEVER));
            Ok(())
        }),
    ];
    let selector = thread::spawn(move || {
        select! {
            recv(child.receiver()) -> _ => true,
            recv(never::<()>()) -> _ => false,
        }
    });
    rig.clock.set_wall(rig.wall_in(1));
    assert_eq!(sleepers.each_ref().map(outcome), [None, None]);
    token.cancel();
    rig.settle();
    assert_eq!(sleepers.each_ref().map(outcome), [const { Some(Outcome::Completed) }; 2]);
    assert!(promptly(|| selector.join().unwrap()));
}

#[test]
fn a_timed_wait_says_whether_the_token_is_cancelled() {
    let token = CancelToken::new();
    assert!(!token.wait_timeout(ZERO));
    assert!(!token.wait_timeout(ms(2)));
    token.cancel();
    assert!(token.wait_timeout(ZERO));
}

#[test]
fn a_receiver_stays_ready() {
    let token = CancelToken::new();
    let early = token.receiver();
    token.cancel();
    for receiver in [&early, &early, &token.receiver()] {
        assert_eq!(receiver.try_recv(), Err(TryRecvError::Disconnected));
    }
}

#[test]
fn a_callback_runs_once_unless_its_guard_is_dropped_first() {
    let (root, (sender, calls)) = (CancelToken::new(), crossbeam_channel::unbounded());
    let watch = |token: &CancelToken, name: &'static str| {
        let sender = sender.clone();
        token.on_cancel(move || sender.send(name).unwrap())
    };
    drop(watch(&root, "dropped"));
    let _guards = [watch(&root, "root"), watch(&root.child(), "child")];
    assert!(calls.is_empty());
    root.cancel();
    root.cancel();
    drop(watch(&root, "late"));
    assert_eq!(Vec::from_iter(calls.try_iter()), ["root", "child", "late"]);
}

#[test]
fn a_callback_and_its_destructor_can_use_the_token() {
    let token = CancelToken::new();
    let uses_token = || {
        let token = token.clone();
        on_drop(move || drop(token.child().on_cancel(|| ())))
    };
    let [dropped, called] =
        [uses_token(), uses_token()].map(|owned| token.on_cancel(move || drop(owned)));
    promptly(move || {
        drop(dropped);
        token.cancel();
        drop(called);
    });
}

#[test]
fn a_callback_that_panics_keeps_no_task_from_being_cancelled() {
    let rig = Rig::new();
    let _guard = rig.cancel.on_cancel(|| panic!("in a callback"));
    let task = rig.task("a").after(HOUR).spawn(rig.quick()).unwrap();
    rig.cancel.cancel();
    assert_eq!(outcome(&task), Some(Outcome::Cancelled));
}
