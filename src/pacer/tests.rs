//! What cannot be seen from outside, on either clock.

use super::*;
use crate::{ManualClock, Scheduler};

#[test]
fn the_core_is_offered_at_once_and_then_only_now_and_again_by_all_pacers_together() {
    let clock = ManualClock::new();
    let scheduler = Scheduler::builder().clock(clock.clone()).build();
    let pacer = scheduler.pacer(&CancelToken::new());
    let next_offer_after = |micros| {
        clock.advance(Duration::from_micros(micros));
        assert!(!scheduler.pacer(&CancelToken::new()).should_yield());
        pacer.0.pacing.next_offer.load(Relaxed) / 1000
    };
    assert_eq!([0, 49, 1].map(next_offer_after), [50, 50, 100]);
    let _request = scheduler.request();
    assert!(pacer.offer_core(Time::ZERO));
}

#[test]
fn a_turn_is_metered_until_its_owner_finds_the_server_quiet() {
    let scheduler = Scheduler::builder()
        .max_pause(Duration::from_millis(1))
        .resume_after(Duration::ZERO)
        .build();
    let [owner, other] = [(); 2].map(|()| scheduler.pacer(&CancelToken::new()));
    let metered = || owner.0.pacing.line.lock().meter.as_ref().map(|(id, _)| *id);
    let request = scheduler.request();
    owner.checkpoint().unwrap();
    let _ = other.should_yield();
    assert_eq!(metered(), Some(owner.0.id));
    drop(request);
    owner.0.turn_until.store(1, Relaxed);
    owner.checkpoint().unwrap();
    assert_eq!(metered(), None);
}
