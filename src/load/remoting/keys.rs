//! Each message's `UNIQ_KEY`, as the Java client makes it.

use crate::model::Timestamp;
use jiff::ZonedDateTime;
use std::{net::IpAddr, ops::Range};

pub const KEY_DIGITS: usize = 32;
/// The host, the process and a random number. The milliseconds into the month and a counter follow.
const PREFIX_BYTES: usize = 10;

/// One client's keys.
pub struct Keys {
    /// The last key.
    digits: [u8; KEY_DIGITS],
    /// The local calendar month, in milliseconds since the epoch.
    month: Range<u64>,
    counter: u16,
}

impl Keys {
    pub fn new(host: IpAddr) -> Self {
        let host = match host {
            IpAddr::V4(ip) => ip.to_bits(),
            IpAddr::V6(ip) => ip.to_bits() as u32,
        };
        let prefix = format!("{host:08X}{:04X}{:08X}", std::process::id() as u16, fastrand::u32(..));
        let mut digits = [b'0'; KEY_DIGITS];
        digits[..2 * PREFIX_BYTES].copy_from_slice(prefix.as_bytes());
        Self { digits, month: 0..0, counter: 0 }
    }

    #[inline]
    pub fn next(&mut self, now: Timestamp) -> &[u8; KEY_DIGITS] {
        if !self.month.contains(&now.0) {
            self.month = month_of(now).unwrap_or(0..u64::MAX);
        }
        let tail = (now.0 - self.month.start) << u16::BITS | u64::from(self.counter);
        self.counter = self.counter.wrapping_add(1);
        const_hex::encode_to_slice_upper(&tail.to_be_bytes()[2..], &mut self.digits[2 * PREFIX_BYTES..])
            .expect("six bytes take twelve digits");
        &self.digits
    }
}

#[cold]
fn month_of(time: Timestamp) -> Result<Range<u64>, jiff::Error> {
    let time =
        ZonedDateTime::new(jiff::Timestamp::from_millisecond(time.0 as i64)?, jiff::tz::TimeZone::system());
    let start =
        |day: ZonedDateTime| day.start_of_day().map(|start| start.timestamp().as_millisecond().max(0) as u64);
    Ok(start(time.first_of_month()?)?..start(time.last_of_month()?.tomorrow()?)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_holds_the_host_the_time_into_the_month_and_a_counter() {
        let month = month_of(Timestamp(1_799_073_098_563)).unwrap();
        assert_eq!((month.end - month.start) / 86_400_000, 31, "January");
        let mut keys = Keys::new([127, 0, 0, 1].into());
        let mut next = |time| String::from_utf8(keys.next(Timestamp(time)).to_vec()).unwrap();
        let [first, second, third] =
            [month.start + 0x1291_1742, month.start + 0x1291_1742, month.end + 1].map(&mut next);
        assert!(first.starts_with("7F000001"));
        assert_eq!(first[..20], third[..20]);
        assert_eq!(
            [&first[20..], &second[20..], &third[20..]],
            ["129117420000", "129117420001", "000000010002"]
        );
    }
}
