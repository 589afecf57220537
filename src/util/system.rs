//! What only some systems can tell or do: CPU clocks, disk reads and thread priorities.

use std::time::Duration;

pub(crate) use clocks::{process_cpu, thread_cpu};
pub(crate) use threads::{OsThread, can_lower_priority, lower_priority, process_reads};

/// The scheduler's totals for one thread.
pub(crate) struct SchedStat {
    pub(crate) cpu: Duration,
    /// The time for which it was ready to run while another thread had the core.
    pub(crate) queued: Duration,
}

#[cfg(any(target_os = "linux", target_os = "android", target_os = "freebsd", target_os = "macos"))]
mod clocks {
    use std::time::Duration;

    use rustix::time::{ClockId, clock_gettime};

    pub(crate) fn process_cpu() -> Option<Duration> {
        clock_gettime(ClockId::ProcessCPUTime).try_into().ok()
    }

    /// That of the calling thread.
    pub(crate) fn thread_cpu() -> Option<Duration> {
        clock_gettime(ClockId::ThreadCPUTime).try_into().ok()
    }
}

#[cfg(not(any(
    target_os = "linux",
    target_os = "android",
    target_os = "freebsd",
    target_os = "macos"
)))]
mod clocks {
    use std::time::Duration;

    pub(crate) fn process_cpu() -> Option<Duration> {
        None
    }

    pub(crate) fn thread_cpu() -> Option<Duration> {
        None
    }
}

#[cfg(any(target_os = "linux", target_os = "android"))]
mod threads {
    use std::time::Duration;
    use std::{fs, io};

    use rustix::process::{Pid, getpriority_process, setpriority_process};
    use rustix::thread::gettid;

    use super::SchedStat;

    /// Low enough for a request to take the core at once. Lower would only starve the work.
    const LOW_PRIORITY: i32 = 10;

    /// A thread of this process, as the kernel knows it.
    #[derive(Clone, Copy)]
    pub(crate) struct OsThread(Pid);

    impl OsThread {
        pub(crate) fn current() -> Self {
            Self(gettid())
        }

        pub(crate) fn sched_stat(self) -> Option<SchedStat> {
            let text = fs::read_to_string(self.path("schedstat")).ok()?;
            let mut times = text.split(' ').map(|field| field.parse().map(Duration::from_nanos));
            Some(SchedStat { cpu: times.next()?.ok()?, queued: times.next()?.ok()? })
        }

        /// The bytes that it has read from disks.
        pub(crate) fn reads(self) -> Option<u64> {
            read_bytes(&self.path("io"))
        }

        fn path(self, file: &str) -> String {
            format!("/proc/self/task/{}/{file}", self.0.as_raw_nonzero())
        }
    }

    /// The bytes that the process has read from disks.
    pub(crate) fn process_reads() -> Option<u64> {
        read_bytes("/proc/self/io")
    }

    fn read_bytes(path: &str) -> Option<u64> {
        let text = fs::read_to_string(path).ok()?;
        text.lines().find_map(|line| line.strip_prefix("read_bytes: "))?.parse().ok()
    }

    /// Whether [`lower_priority`] would change the calling thread's.
    pub(crate) fn can_lower_priority() -> bool {
        getpriority_process(Some(gettid())).is_ok_and(|nice| nice < LOW_PRIORITY)
    }

    /// On Linux each thread has a nice value of its own.
    pub(crate) fn lower_priority() -> io::Result<()> {
        Ok(setpriority_process(Some(gettid()), LOW_PRIORITY)?)
    }
}

#[cfg(not(any(target_os = "linux", target_os = "android")))]
mod threads {
    use std::io;

    use super::SchedStat;

    #[derive(Clone, Copy)]
    pub(crate) struct OsThread;

    impl OsThread {
        pub(crate) fn current() -> Self {
            Self
        }

        pub(crate) fn sched_stat(self) -> Option<SchedStat> {
            None
        }

        pub(crate) fn reads(self) -> Option<u64> {
            None
        }
    }

    pub(crate) fn process_reads() -> Option<u64> {
        None
    }

    pub(crate) fn can_lower_priority() -> bool {
        false
    }

    pub(crate) fn lower_priority() -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
