//! Numbers that compare by value, whether they are written whole or with a fraction.

use std::cmp::Ordering;

/// Whole numbers are kept apart, because an `f64` cannot tell 64-bit ids from their neighbours.
#[derive(Clone, Copy, Debug)]
pub enum Number {
    Whole(i128),
    /// Always finite.
    Real(f64),
}

impl Number {
    pub fn parse(text: &str) -> Option<Self> {
        let real = || text.parse().ok().filter(|real: &f64| real.is_finite()).map(Self::Real);
        text.parse().ok().map(Self::Whole).or_else(real)
    }

    pub fn compare(self, other: Self) -> Ordering {
        // Not `total_cmp`, which puts -0.0 below 0.0.
        let reals = |left: f64, right: f64| left.partial_cmp(&right).unwrap_or(Ordering::Equal);
        match (self, other) {
            (Self::Whole(left), Self::Whole(right)) => left.cmp(&right),
            (Self::Real(left), Self::Real(right)) => reals(left, right),
            // A tie may come from rounding, but shows that the real has no fraction.
            (Self::Whole(whole), Self::Real(real)) => {
                reals(whole as f64, real).then(whole.cmp(&(real as i128)))
            }
            (Self::Real(_), Self::Whole(_)) => other.compare(self).reverse(),
        }
    }
}
