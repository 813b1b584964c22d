//! Dates and times in ISO 8601 digits.

use super::output::Output;
use crate::value::temporal::{Date, DateTime, Time};

static PAIRS: [[u8; 2]; 128] = {
    let mut pairs = [[0; 2]; 128];
    let mut number = 0;
    while number < 100 {
        pairs[number as usize] = [b'0' + number / 10, b'0' + number % 10];
        number += 1;
    }
    pairs
};

impl Output<'_> {
    #[inline(always)]
    pub fn date(&mut self, date: Date) {
        let room = self.room();
        *room = *b"0000-00-00";
        room[..2].copy_from_slice(&pair(date.year / 100));
        room[2..4].copy_from_slice(&pair(date.year % 100));
        room[5..7].copy_from_slice(&pair(date.month));
        room[8..].copy_from_slice(&pair(date.day));
        self.advance(10);
    }

    #[inline(always)]
    pub fn date_time(&mut self, moment: DateTime, separator: u8, digits: u8) {
        self.date(moment.date);
        self.byte(separator);
        self.time(moment.time, digits);
    }

    #[inline(always)]
    pub fn time(&mut self, time: Time, digits: u8) {
        let mut hours = time.hours;
        if time.negative || hours > 99 {
            self.prefix(b"-", usize::from(time.negative));
            self.prefix(&[b'0' + (hours / 100) as u8], usize::from(hours > 99));
            hours %= 100;
        }
        let room = self.room();
        *room = *b"00:00:00.000000";
        room[..2].copy_from_slice(&pair(hours));
        room[3..5].copy_from_slice(&pair(time.minutes));
        room[6..8].copy_from_slice(&pair(time.seconds));
        if digits == 0 {
            return self.advance(8);
        }
        room[9..11].copy_from_slice(&pair(time.micros / 10_000));
        room[11..13].copy_from_slice(&pair(time.micros / 100 % 100));
        room[13..].copy_from_slice(&pair(time.micros % 100));
        self.advance(9 + usize::from(digits));
    }
}

#[inline(always)]
fn pair(number: u32) -> [u8; 2] {
    PAIRS[number as usize % PAIRS.len()]
}
