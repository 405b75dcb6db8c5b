// SPDX-License-Identifier: GPL-2.0

//! The events that wait for an open file of `/dev/softib`.

use kernel::{
    fs::{file::flags::O_NONBLOCK, File},
    prelude::*,
    sync::Arc,
};

use crate::{
    driver::environment::Accounted,
    proto::fifo::Fifo,
    sys::{
        compat::PollCondVarBox,
        lock::{new_bh_lock, BhLock},
        misc::Readiness,
        owner::Owner,
        plain::zeroed,
        uapi::{self, Event},
    },
};

const BACKLOG: usize = uapi::EVENT_BACKLOG as usize;
const OVERFLOW: Event = Event {
    kind: uapi::EVENT_OVERFLOW,
    port: 0,
    hca: zeroed(),
};

#[pin_data]
pub(crate) struct Events {
    #[pin]
    state: BhLock<State>,
    changed: Arc<PollCondVarBox>,
}

struct State {
    /// The unread events, with room for one overflow event beyond the backlog.
    events: Fifo<Event, Accounted>,
    ended: bool,
    watches_ports: bool,
}

impl Events {
    /// Creates an empty queue, which notifies `changed` of each event and of its end.
    pub(crate) fn new(changed: Arc<PollCondVarBox>) -> Result<Owner<Self>> {
        let state = State {
            events: Fifo::new(BACKLOG + 1)?,
            ended: false,
            watches_ports: false,
        };
        Owner::new(|_| pin_init!(Self { state <- new_bh_lock!(state), changed }))
    }

    pub(super) fn notify(&self, event: Event) {
        let mut state = self.state.lock();
        let marked = state
            .events
            .iter()
            .next_back()
            .is_some_and(|last| last.kind == OVERFLOW.kind);
        let event = match state.events.len() {
            _ if state.ended || (event.port != 0 && !state.watches_ports) => return,
            ..BACKLOG => event,
            _ if marked => return,
            _ => OVERFLOW,
        };
        if state.events.push(event).is_ok() {
            self.changed.notify_all();
        }
    }

    /// Ends the queue, because the control device has gone.
    pub(super) fn end(&self) {
        self.state.lock().ended = true;
        self.changed.notify_all();
    }

    pub(crate) fn have_ended(&self) -> bool {
        self.state.lock().ended
    }

    pub(crate) fn watch_ports(&self) {
        self.state.lock().watches_ports = true;
    }

    /// Waits until there is an event.
    pub(crate) fn wait(&self, file: &File) -> Result {
        let mut state = self.state.lock();
        while state.events.is_empty() {
            if state.ended {
                return Err(ENODEV);
            }
            if file.flags() & O_NONBLOCK != 0 {
                return Err(EAGAIN);
            }
            if self.changed.wait_interruptible(&mut state) {
                return Err(ERESTARTSYS);
            }
        }
        Ok(())
    }

    pub(crate) fn oldest(&self) -> Option<Event> {
        self.state.lock().events.get(0).copied()
    }

    pub(crate) fn drop_oldest(&self) {
        self.state.lock().events.pop();
    }

    pub(crate) fn readiness(&self) -> Readiness {
        let state = self.state.lock();
        Readiness {
            readable: !state.events.is_empty(),
            hung_up: state.ended,
        }
    }
}
