//! The arithmetic of the minimum share and of throttles.

use support::{ms, secs};

use super::{ZERO, quarter_share};
use crate::pacing::controller::ThrottleKey;
use crate::pacing::controller::account::{Account, Deposit};
use crate::pacing::controller::throttles::Throttles;

#[test]
fn running_freely_puts_the_next_turn_off_but_never_by_more_than_max_pause() {
    let mut account = Account::new(quarter_share());
    account.count_down(ms(400));
    account.ran_freely(ms(10));
    assert_eq!(account.countdown(), ms(630));
    account.ran_freely(secs(1));
    assert_eq!(account.countdown(), secs(1));
}

#[test]
fn a_turn_pays_in_advance_and_one_that_starts_late_is_owed_up_to_50_ms() {
    let (mut account, mut deposit) = (Account::new(quarter_share()), Deposit::default());
    account.count_down(secs(5));
    account.prepay(ms(20), &mut deposit);
    assert_eq!((account.countdown(), deposit.lasts()), (ms(30), ms(80)));
    account.settle(ms(15), deposit);
    assert_eq!(account.countdown(), ms(10));
}

fn half() -> Throttles {
    let mut throttles = Throttles::default();
    throttles.add(ThrottleKey::new(0.5, 0));
    throttles
}

#[test]
fn time_pays_off_work_at_the_rate_of_the_throttle() {
    let mut throttles = half();
    throttles.charge(ms(14), ms(4));
    assert_eq!(throttles.countdown(), ms(20));
    throttles.count_down(ms(5), true);
    assert_eq!(throttles.countdown(), ms(15));
}

#[test]
fn a_throttle_owes_up_to_50_ms_but_only_to_work_that_wanted_them() {
    for (is_wanted, countdown) in [(true, ms(10)), (false, ms(60))] {
        let mut throttles = half();
        throttles.count_down(secs(1), is_wanted);
        throttles.charge(ms(30), ZERO);
        assert_eq!(throttles.countdown(), countdown);
    }
}

#[test]
fn the_debt_outlasts_a_throttle_that_had_no_effect() {
    let (mut throttles, looser) = (half(), ThrottleKey::new(0.75, 1));
    throttles.add(looser);
    throttles.charge(ms(10), ZERO);
    throttles.remove(looser);
    assert_eq!(throttles.countdown(), ms(20));
}
