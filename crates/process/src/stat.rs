//! A process's name, parent and start.

use std::time::Duration;

use bstr::ByteSlice;

use crate::Process;

/// What every system tells about a process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    /// Its program's or its script's name, which may be cut short.
    pub name: String,
    /// None at the top.
    pub parent: Option<Process>,
    /// How long it has run.
    pub age: Duration,
}

/// The file `/proc/ID/stat`.
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
struct Stat {
    name: String,
    is_zombie: bool,
    parent: u32,
    start_tick: u64,
}

impl Process {
    /// Its status, while it is there.
    #[cfg(target_os = "linux")]
    pub fn status(self) -> Option<Status> {
        use rustix::time::{ClockId, clock_gettime};

        let Stat { name, parent, start_tick, .. } = self.stat()?;
        let now = Duration::try_from(clock_gettime(ClockId::Boottime)).ok()?;
        let start = (start_tick * 1000).checked_div(rustix::param::clock_ticks_per_second())?;
        let age = now.saturating_sub(Duration::from_millis(start));
        Some(Status { name, parent: (parent != 0).then_some(Self(parent)), age })
    }

    /// Its status, while it is there.
    #[cfg(not(target_os = "linux"))]
    pub fn status(self) -> Option<Status> {
        self.asking(sysinfo::ProcessRefreshKind::nothing(), |process| Status {
            name: process.name().to_string_lossy().into_owned(),
            parent: process.parent().map(|parent| Self(parent.as_u32())),
            age: Duration::from_secs(process.run_time()),
        })
    }

    #[cfg(not(target_os = "linux"))]
    pub(crate) fn asking<T>(
        self,
        wanted: sysinfo::ProcessRefreshKind,
        read: impl FnOnce(&sysinfo::Process) -> T,
    ) -> Option<T> {
        use sysinfo::{Pid, ProcessesToUpdate, System};

        let (id, mut system) = (Pid::from_u32(self.0), System::new().ok()?);
        let wanted = wanted.without_tasks();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[id]), false, wanted);
        system.process(id).map(read)
    }

    /// The tick of this [boot](crate::boot) at which it started, unless it has ended. That tells
    /// it from a later process with the same id.
    pub fn start_tick(self) -> Option<u64> {
        self.stat().filter(|stat| !stat.is_zombie).map(|stat| stat.start_tick)
    }

    fn stat(self) -> Option<Stat> {
        let stat = self.read("stat")?;
        // The name can hold anything, spaces and parentheses included.
        let (name, fields) = stat.split_once_str("(")?.1.rsplit_once_str(")")?;
        let mut fields = fields.to_str().ok()?.split_whitespace();
        Some(Stat {
            name: name.to_str_lossy().into_owned(),
            is_zombie: fields.next()? == "Z",
            parent: fields.next()?.parse().ok()?,
            start_tick: fields.nth(17)?.parse().ok()?,
        })
    }
}
