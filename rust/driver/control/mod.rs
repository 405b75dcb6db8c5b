// SPDX-License-Identifier: GPL-2.0

//! The open files of `/dev/softib`. `softib.h` describes what they do.

mod listing;
mod registration;

use kernel::{
    fs::{file::flags::O_NONBLOCK, File},
    new_mutex,
    prelude::*,
    static_lock_class,
    sync::{poll::PollTable, Arc, Mutex, SetOnce},
    uaccess::UserSliceWriter,
};

use self::registration::Registration;
use super::{probe::Report, registry::Registry, Accounted};
use crate::{
    proto::fifo::Fifo,
    sys::{
        compat::PollCondVarBox,
        lock::{new_bh_lock, BhLock},
        misc::{self, MiscFile, Readiness},
        uapi::{self, Event, HcaInfo},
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
    changed: Arc<PollCondVarBox>,
    registration: SetOnce<Registration>,
    /// Held while an event or a packet is copied out, so that it is neither read twice nor lost to a
    /// fault, and while the registration is made.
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

    fn register(
        &self,
        make: impl FnOnce(&Registry, Arc<PollCondVarBox>) -> Result<Registration>,
    ) -> Result {
        if !misc::may_administer() {
            return Err(EPERM);
        }
        let _turn = self.reader.lock();
        if self.registration.as_ref().is_some() {
            return Err(EBUSY);
        }
        self.registration
            .populate(make(&self.registry, self.changed.clone())?);
        Ok(())
    }

    fn read_packets(&self, report: &Report, file: &File, into: &mut UserSliceWriter) -> Result {
        // Another reader may take the packets that we waited for.
        while report.wait(file)? {
            let _turn = self.reader.lock();
            if report.read(into)? {
                break;
            }
        }
        Ok(())
    }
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
            changed: Arc::new(PollCondVarBox::new(c"softib_provider", static_lock_class!())?, GFP_KERNEL_ACCOUNT)?,
            registration: SetOnce::new(),
            reader <- new_mutex!(()),
        });
        let provider = Arc::pin_init(provider, GFP_KERNEL_ACCOUNT)?;
        registry.providers.lock().push(provider.clone())?;
        Ok(provider)
    }

    fn release(&self) {
        if let Some(registration) = self.registration.as_ref() {
            registration.stop(&self.registry);
        }
        // In two statements, so that the grace period passes without the mutex.
        let unlinked = self
            .registry
            .providers
            .lock()
            .remove(|listed| core::ptr::eq(&**listed, self));
        drop(unlinked);
    }

    fn read(&self, file: &File, into: &mut UserSliceWriter) -> Result {
        if let Some(registration) = self.registration.as_ref() {
            return self.read_packets(&registration.report, file, into);
        }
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
        if let Some(registration) = self.registration.as_ref() {
            return registration.report.readiness();
        }
        let state = self.state.lock();
        Readiness {
            readable: !state.events.is_empty(),
            hung_up: state.ended,
        }
    }

    fn ioctl(&self, command: u32, argument: UserPtr) -> Result {
        let registration = self.registration.as_ref().ok_or(ENOENT);
        match command {
            uapi::IOCTL_PROGRESS => {
                listing::write_answer(argument, &registration?.report.progress())
            }
            uapi::IOCTL_STOP => registration.map(|registration| registration.stop(&self.registry)),
            _ if self.state.lock().ended => Err(ENODEV),
            uapi::IOCTL_CAPTURE => self
                .register(|registry, changed| Registration::capture(registry, changed, argument)),
            uapi::IOCTL_INJECT => {
                self.register(|registry, changed| Registration::inject(registry, changed, argument))
            }
            uapi::IOCTL_LIST_HCAS => listing::list_hcas(&self.registry, argument),
            uapi::IOCTL_LIST_QPS => listing::list_qps(&self.registry, argument),
            uapi::IOCTL_WATCH_PORTS => {
                self.state.lock().watches_ports = true;
                Ok(())
            }
            uapi::IOCTL_SM_STATUS => listing::sm_status(&self.registry, argument),
            uapi::IOCTL_SM_SWEEP if !misc::may_administer() => Err(EPERM),
            uapi::IOCTL_SM_SWEEP => self.registry.subnet.request_sweep(),
            _ => Err(ENOTTY),
        }
    }
}
