// SPDX-License-Identifier: GPL-2.0

//! What one end of a cable says of its rate, and what the two ends make of that.

use softib::proto::wire::{Rate, Speed, Speeds, Width};

use super::words::number;
use crate::text::excerpt;

/// One of ibsim's masks, which have the bits of PortInfo.
#[derive(Clone, Copy)]
pub enum Mask {
    Widths,
    Speeds,
    ExtendedSpeeds,
}

#[derive(Clone, Copy, Default)]
pub struct Offer {
    /// By [`Mask`].
    masks: [Option<u8>; 3],
    /// That of `ibnetdiscover`, which overrides them.
    pub rate: Option<Rate>,
}

impl Offer {
    pub fn set(&mut self, mask: Mask, text: &str, warnings: &mut Vec<String>) {
        const QDR: u8 = 4;
        let (range, bits) = match mask {
            Mask::Widths => (1..=31, "1 is 1X, 2 is 4X, 4 is 8X, 8 is 12X and 16 is 2X"),
            Mask::Speeds => (0..=7, "1 is SDR, 2 is DDR and 4 is QDR"),
            Mask::ExtendedSpeeds => (0..=15, "1 is FDR, 2 is EDR, 4 is HDR and 8 is NDR"),
        };
        match (mask, number(text).filter(|value| range.contains(value))) {
            (Mask::Speeds, Some(0)) => self.masks[mask as usize] = Some(QDR),
            (_, Some(value)) => self.masks[mask as usize] = Some(value),
            (_, None) => warnings.push(format!(
                "{:?} is ignored: this is a sum, in which {bits}",
                excerpt(text)
            )),
        }
    }

    /// The same, with what it leaves open from `defaults`.
    pub fn or(mut self, defaults: Self) -> Self {
        for (own, default) in self.masks.iter_mut().zip(defaults.masks) {
            *own = own.or(default);
        }
        self
    }

    /// The rate of a cable with these two ends, and whether they contradict each other.
    pub fn meet(self, other: Self) -> (Rate, bool) {
        match (self.rate, other.rate) {
            (Some(one), Some(other)) => {
                // Only some devices tell FDR10 from QDR.
                let order = |rate: &Rate| (rate.megabits(), std::cmp::Reverse(rate.speed));
                let lower = std::cmp::min_by_key(one, other, order);
                (lower, one.megabits() != other.megabits())
            }
            (Some(rate), None) | (None, Some(rate)) => (rate, false),
            (None, None) => self.negotiate(other),
        }
    }

    fn negotiate(self, other: Self) -> (Rate, bool) {
        let usual = Rate::default();
        let [plain, ..] = usual.speed.with_slower().fields();
        let mut do_clash = false;
        let mut common =
            |mask: Mask, default: u8| match (self.masks[mask as usize], other.masks[mask as usize])
            {
                (None, None) => default,
                (Some(own), None) | (None, Some(own)) if own & default == 0 && default != 0 => own,
                (Some(one), Some(other)) if one & other == 0 && default != 0 => {
                    do_clash = true;
                    one.min(other)
                }
                (one, other) => one.unwrap_or(default) & other.unwrap_or(default),
            };
        let widths = common(Mask::Widths, usual.width as u8);
        let speeds = [
            common(Mask::Speeds, plain),
            common(Mask::ExtendedSpeeds, 0),
            0,
        ];
        let rate = Rate {
            width: Width::best(widths).unwrap_or(usual.width),
            speed: Speeds::from_fields(speeds).best().unwrap_or(Speed::Sdr),
        };
        (rate, do_clash)
    }
}
