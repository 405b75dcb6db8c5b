// SPDX-License-Identifier: GPL-2.0

//! Tests of the protocol, through its public interface.

mod access;
mod administration;
mod agents;
mod checksums;
mod datagrams;
mod envelope;
mod errors;
mod fifo;
mod flush;
mod forwarding;
mod gso;
mod headers;
mod injection;
mod keys;
mod lending;
mod membership;
mod numbering;
mod ownership;
mod pace;
mod paging;
mod pair;
mod performance;
mod permutation;
mod properties;
mod psn_window;
mod queue_limit;
mod rates;
mod records;
mod recovery;
mod relay;
mod requester;
mod responder;
mod resting;
mod ring;
mod states;
mod sweeps;
mod trail;
mod traps;
mod unreliable;
