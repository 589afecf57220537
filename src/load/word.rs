//! The state of a [`Counter`](super::counter::Counter), packed so that one atomic exchange changes it.

/// Who can ask for a broadcast. They have a `Condvar` each, so that waking a worker for a new timer
/// does not wake every sleeper too.
#[derive(Clone, Copy)]
#[repr(u64)]
pub(crate) enum Waiters {
    /// Threads in `drain` or `wait_for_idle`, for the moment when no request is in flight.
    Sleepers = 1 << 33,
    /// The worker that watches the clock, for the same moment.
    Workers = 1 << 34,
    /// The paused thread that watches the load, for an end that leaves no undated request.
    Pacers = 1 << 35,
}

impl Waiters {
    pub(super) const ALL: [Self; 3] = [Self::Sleepers, Self::Workers, Self::Pacers];
}

/// Counts the times that requests have been dated, and wraps. A request remembers the epoch that it
/// started in, which names its [cohort](super::cohorts).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Epoch(u64);

/// Counts the requests that have ended, and wraps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Generation(u32);

impl Generation {
    const MASK: u32 = (u64::MAX / Word::GENERATION) as u32;

    /// This generation after so many more ends.
    pub(crate) fn after(self, ends: u32) -> Self {
        Self(self.0.wrapping_add(ends) & Self::MASK)
    }

    /// How many requests have ended since `earlier`.
    pub(crate) fn since(self, earlier: Self) -> u32 {
        self.0.wrapping_sub(earlier.0) & Self::MASK
    }
}

/// | Bits | Hold |
/// |---|---|
/// | 0-31 | the number of undated requests in flight |
/// | 32 | whether a dated request is in flight |
/// | 33-35 | a flag for each kind of [`Waiters`] |
/// | 36-45 | the [`Epoch`] |
/// | 46-63 | the [`Generation`] |
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Word(pub(super) u64);

impl Word {
    const UNDATED: u64 = u32::MAX as u64;
    const HAS_DATED: u64 = 1 << 32;
    const IDLE_FLAGS: u64 = Waiters::Sleepers as u64 | Waiters::Workers as u64;
    const EPOCH: u64 = 1 << 36;
    /// The top bits, so that the counter wraps harmlessly.
    const GENERATION: u64 = 1 << 46;
    const EPOCH_MASK: u64 = Self::GENERATION - Self::EPOCH;

    #[inline]
    pub(super) fn undated(self) -> usize {
        (self.0 & Self::UNDATED) as usize
    }

    #[inline]
    pub(super) fn has_dated(self) -> bool {
        self.0 & Self::HAS_DATED != 0
    }

    /// Whether any request is in flight.
    #[inline]
    pub(super) fn is_busy(self) -> bool {
        self.0 & (Self::UNDATED | Self::HAS_DATED) != 0
    }

    #[inline]
    pub(super) fn has(self, waiters: Waiters) -> bool {
        self.0 & waiters as u64 != 0
    }

    #[inline]
    pub(super) fn epoch(self) -> Epoch {
        Epoch(self.0 & Self::EPOCH_MASK)
    }

    pub(super) fn generation(self) -> Generation {
        Generation((self.0 / Self::GENERATION) as u32)
    }

    pub(super) fn with(self, waiters: Waiters) -> Self {
        Self(self.0 | waiters as u64)
    }

    /// The undated requests have become a cohort, and the next epoch has begun.
    pub(super) fn after_dating(self) -> Self {
        let epoch = self.0.wrapping_add(Self::EPOCH) & Self::EPOCH_MASK;
        Self(self.0 & !(Self::UNDATED | Self::EPOCH_MASK) | epoch | Self::HAS_DATED)
    }

    #[inline]
    pub(super) fn after_undated_end(self) -> Self {
        Self(self.0 - 1).after_end()
    }

    pub(super) fn after_dated_end(self, was_last: bool) -> Self {
        Self(if was_last { self.0 & !Self::HAS_DATED } else { self.0 }).after_end()
    }

    /// Bumps the generation, which reveals a request that came and went since a word was read, and
    /// clears the flags of those whose wait is over.
    #[inline]
    fn after_end(self) -> Self {
        let mut word = self.0.wrapping_add(Self::GENERATION);
        if self.undated() == 0 {
            word &= !(Waiters::Pacers as u64);
        }
        if !self.is_busy() {
            word &= !Self::IDLE_FLAGS;
        }
        Self(word)
    }
}

#[cfg(all(test, not(offpeak_loom)))]
mod tests {
    use super::*;

    fn flags(word: Word) -> [bool; 3] {
        Waiters::ALL.map(|waiters| word.has(waiters))
    }

    #[test]
    fn an_end_clears_only_the_flags_of_those_whose_wait_is_over() {
        let one_dated = Waiters::ALL.into_iter().fold(Word(1), Word::with).after_dating();
        let one_undated = Word(one_dated.0 + 2).after_undated_end();
        assert_eq!(flags(one_undated), [true, true, true]);
        assert_eq!(flags(one_undated.after_dated_end(true)), [true, true, true]);
        assert_eq!(flags(one_undated.after_undated_end()), [true, true, false]);
        assert_eq!(flags(one_dated.after_dated_end(false)), [true, true, false]);
        assert_eq!(flags(one_dated.after_dated_end(true)), [false, false, false]);
    }

    #[test]
    fn a_request_that_came_and_went_changes_the_word() {
        assert_ne!(Word(2).after_undated_end(), Word(1));
    }

    #[test]
    fn the_epoch_and_the_generation_wrap_without_touching_anything_else() {
        let last = Word(Word::EPOCH_MASK | !(Word::GENERATION - 1) | 1);
        let dated = last.after_dating();
        assert_eq!((dated.epoch(), dated.generation()), (Epoch(0), last.generation()));
        let ended = dated.after_dated_end(true);
        assert_eq!(ended, Word(0));
        assert_eq!([last, dated, ended].map(Word::has_dated), [false, true, false]);
        assert_eq!(ended.generation().since(last.generation()), 1);
        assert_eq!(last.generation().after(5).since(ended.generation()), 4);
        assert_eq!(last.generation().after(1), ended.generation());
    }
}
