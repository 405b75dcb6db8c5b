// SPDX-License-Identifier: GPL-2.0

//! The open files of `/dev/softib`. `softib.h` describes what they do.

use kernel::{
    fs::{file::flags::O_NONBLOCK, File},
    new_mutex,
    prelude::*,
    static_lock_class,
    sync::{
        poll::{PollCondVarBox, PollTable},
        Arc, Mutex,
    },
    transmute::AsBytes,
    uaccess::{UserSlice, UserSliceWriter},
};

use super::{registry::Registry, Accounted};
use crate::{
    proto::fifo::Fifo,
    sys::{
        lock::{new_bh_lock, BhLock},
        misc::{self, MiscFile, Readiness},
        uapi::{self, Event, HcaInfo, ListHcas, SmStatus},
    },
};

const BACKLOG: usize = uapi::EVENT_BACKLOG as usize;
const OVERFLOW: Event = Event {
    kind: uapi::EVENT_OVERFLOW,
    port: 0,
    hca: HcaInfo {
        id: 0,
        link_type: 0,
        node_guid: 0,
        name: [0; 64],
    },
};

#[pin_data]
pub(super) struct Provider {
    registry: Arc<Registry>,
    #[pin]
    state: BhLock<State>,
    changed: PollCondVarBox,
    /// Held while an event is copied out, so that it is neither read twice nor lost to a fault.
    #[pin]
    reader: Mutex<()>,
}

struct State {
    /// With room for one overflow event beyond the backlog.
    events: Fifo<Event, Accounted>,
    ended: bool,
    watches_ports: bool,
}

impl Provider {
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

    /// The control device has gone.
    pub(super) fn end(&self) {
        self.state.lock().ended = true;
        self.changed.notify_all();
    }

    /// Waits until there is an event.
    fn wait(&self, file: &File) -> Result {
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

    /// Moves the oldest event to `into`. Returns whether there was one.
    fn read_event(&self, into: &mut UserSliceWriter) -> Result<bool> {
        let _reader = self.reader.lock();
        let Some(event) = self.state.lock().events.get(0).copied() else {
            return Ok(false);
        };
        into.write(&event)?;
        self.state.lock().events.pop();
        Ok(true)
    }

    fn list_hcas(&self, argument: UserPtr) -> Result {
        let (mut reader, mut writer) =
            UserSlice::new(argument, size_of::<ListHcas>()).reader_writer();
        let mut request: ListHcas = reader.read()?;
        if request.version != uapi::ABI_VERSION {
            return Err(EPROTONOSUPPORT);
        }
        request.count = write_array(&self.registry.describe_hcas()?, request.hcas, request.count)?;
        writer.write(&request)
    }

    fn sm_status(&self, argument: UserPtr) -> Result {
        let (mut reader, mut writer) =
            UserSlice::new(argument, size_of::<SmStatus>()).reader_writer();
        let mut request: SmStatus = reader.read()?;
        if request.version != uapi::ABI_VERSION {
            return Err(EPROTONOSUPPORT);
        }
        let managers = self.registry.subnet.describe_management(&mut request)?;
        request.count = write_array(&managers, request.managers, request.count)?;
        writer.write(&request)
    }
}

/// Writes as many `entries` as there is `room` for, and returns the number of them all.
fn write_array<T: AsBytes>(entries: &[T], address: u64, room: u32) -> Result<u32> {
    let mut array =
        UserSlice::new(UserPtr::from_addr(address as usize), size_of_val(entries)).writer();
    entries
        .iter()
        .take(room as usize)
        .try_for_each(|entry| array.write(entry))?;
    Ok(entries.len().try_into()?)
}

impl MiscFile for Provider {
    type Context = Arc<Registry>;

    const NAME: &'static CStr = c"softib";
    /// Anybody may list the HCAs, as anybody may in sysfs.
    const MODE: u16 = 0o666;

    fn open(registry: &Arc<Registry>) -> Result<Arc<Self>> {
        let state = State {
            events: Fifo::new(BACKLOG + 1)?,
            ended: false,
            watches_ports: false,
        };
        let provider = try_pin_init!(Self {
            registry: registry.clone(),
            state <- new_bh_lock!(state),
            changed: PollCondVarBox::new(c"softib_provider", static_lock_class!())?,
            reader <- new_mutex!(()),
        });
        let provider = Arc::pin_init(provider, GFP_KERNEL_ACCOUNT)?;
        registry.providers.lock().push(provider.clone())?;
        Ok(provider)
    }

    fn release(&self) {
        // In two statements, so that the grace period passes without the mutex.
        let unlinked = self
            .registry
            .providers
            .lock()
            .remove(|listed| core::ptr::eq(&**listed, self));
        drop(unlinked);
    }

    fn read(&self, file: &File, into: &mut UserSliceWriter) -> Result {
        if into.len() < size_of::<Event>() {
            return Err(EINVAL);
        }
        // Another reader may take the event that we waited for.
        while !self.wait(file).and_then(|()| self.read_event(into))? {}
        // What has been read is returned, even if the rest of the buffer is bad.
        while into.len() >= size_of::<Event>() && self.read_event(into) == Ok(true) {}
        Ok(())
    }

    fn poll(&self, file: &File, table: PollTable<'_>) -> Readiness {
        table.register_wait(file, &self.changed);
        let state = self.state.lock();
        Readiness {
            readable: !state.events.is_empty(),
            hung_up: state.ended,
        }
    }

    fn ioctl(&self, command: u32, argument: UserPtr) -> Result {
        if self.state.lock().ended {
            return Err(ENODEV);
        }
        match command {
            uapi::IOCTL_LIST_HCAS => self.list_hcas(argument),
            uapi::IOCTL_WATCH_PORTS => {
                self.state.lock().watches_ports = true;
                Ok(())
            }
            uapi::IOCTL_SM_STATUS => self.sm_status(argument),
            uapi::IOCTL_SM_SWEEP if !misc::may_administer() => Err(EPERM),
            uapi::IOCTL_SM_SWEEP => self.registry.subnet.request_sweep(),
            _ => Err(ENOTTY),
        }
    }
}
