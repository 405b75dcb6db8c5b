// SPDX-License-Identifier: GPL-2.0

//! Directed routes, on which an SMP names each port. Either end may be routed by LID instead.

use crate::proto::wire::{mad::*, Lid};

/// Where a directed SMP goes from a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Hop {
    /// To the node's own agent.
    Here,
    /// Out of this port.
    Out(u8),
    /// To this LID, by the tables.
    Routed(Lid),
}

/// Moves `smp` past a node that it has entered by port `entered`. Only a switch may act on a request's
/// hop that is not [`Hop::Here`].
pub(super) fn advance(smp: &mut Mad, entered: u8) -> Option<Hop> {
    let (pointer, count) = (smp.get(HOP_POINTER), smp.get(HOP_COUNT));
    if count > MAX_HOPS || pointer.saturating_sub(count) > 1 {
        return None;
    }
    if smp.get(RETURNING) {
        let pointer = pointer.checked_sub(1)?;
        smp.set(HOP_POINTER, pointer);
        return match (pointer, smp.get(DIRECTED_SOURCE)) {
            (0, Lid::PERMISSIVE) => None,
            (0, source) => Some(Hop::Routed(source)),
            _ => smp
                .return_path()
                .get(usize::from(pointer))
                .copied()
                .map(Hop::Out),
        };
    }
    if pointer > count {
        return Some(Hop::Here);
    }
    if pointer > 0 {
        *smp.return_path().get_mut(usize::from(pointer))? = entered;
    }
    let pointer = pointer.saturating_add(1);
    smp.set(HOP_POINTER, pointer);
    match smp.get(DIRECTED_DESTINATION) {
        _ if pointer <= count => smp
            .initial_path()
            .get(usize::from(pointer))
            .copied()
            .map(Hop::Out),
        Lid::PERMISSIVE => Some(Hop::Here),
        destination => Some(Hop::Routed(destination)),
    }
}
