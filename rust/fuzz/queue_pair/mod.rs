// SPDX-License-Identifier: GPL-2.0

//! The targets that run the transport: two connected queue pairs, of which every step is checked.

mod accesses;
mod completions;
mod forgery;
mod regions;
mod rig;
mod rules;
mod watched;
mod work;

pub use self::rules::rules;
use self::{rig::Rig, work::Care};
use crate::input::Input;

/// Forged and altered packets reach queue pairs that have work outstanding.
pub fn packets(bytes: &[u8]) {
    let input = &mut Input::new(bytes);
    let mut rig = Rig::new(input);
    while input.has_more() {
        let side = input.index(2);
        match input.up_to(7) {
            0..=1 => rig.post(side, Care::Careful, input),
            2 => {
                for frame in forgery::invent(&rig.ends[side].end, input) {
                    rig.ends[side].deliver(frame);
                }
            }
            3 => forgery::meddle(&mut rig.wires[side], &rig.ends[side].end, input),
            _ => rig.proceed(side, input),
        }
    }
    rig.finish();
}

/// Work requests with any counts, lengths, keys and operations go to a peer that keeps to the protocol.
pub fn requests(bytes: &[u8]) {
    let input = &mut Input::new(bytes);
    let mut rig = Rig::new(input);
    while input.has_more() {
        let side = input.index(2);
        match input.up_to(7) {
            0..=1 => rig.post(side, Care::Careful, input),
            2 => rig.post(side, Care::Careless, input),
            3 => drop(rig.wires[side].pop_front()),
            _ => rig.proceed(side, input),
        }
    }
    rig.finish();
}
