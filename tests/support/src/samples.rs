//! Repeated measurements, and their spread.

use std::fmt;

/// Measurements in the order that they were taken. Displays as the median and the range.
#[derive(Clone, Debug, Default)]
pub struct Samples(pub Vec<f64>);

impl Samples {
    /// The value below which this fraction of them lie, by nearest rank.
    pub fn quantile(&self, fraction: f64) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        let rank = (fraction * sorted.len() as f64).ceil() as usize;
        sorted.get(rank.saturating_sub(1)).copied().unwrap_or(f64::NAN)
    }

    /// The middle one.
    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }

    /// Each divided by the one that was taken beside it.
    pub fn over(&self, baseline: &Self) -> Self {
        self.0.iter().zip(&baseline.0).map(|(value, baseline)| value / baseline).collect()
    }
}

impl FromIterator<f64> for Samples {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Self {
        Self(values.into_iter().collect())
    }
}

impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let median = self.median();
        let digits = [100.0, 10.0].iter().filter(|&&limit| median.abs() < limit).count();
        let (least, most) = (self.quantile(0.0), self.quantile(1.0));
        f.pad(&format!("{median:.digits$} ({least:.digits$} to {most:.digits$})"))
    }
}
