//! The gallery example, driven over HTTP, across restarts.

#[path = "../examples/gallery/index.rs"]
mod index;
#[path = "../examples/gallery/jobs.rs"]
mod jobs;
#[path = "../examples/gallery/routes.rs"]
mod routes;
#[path = "../examples/gallery/service.rs"]
mod service;

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::{self, JoinHandle};
use std::time::{Duration, UNIX_EPOCH};

use offpeak::{CancelToken, ManualClock, Scheduler, TaskResult};
use serde_json::Value;
use service::Service;
use support::http::Client;
use support::process::eventually;
use support::{PATIENCE, ms, secs};
use tempfile::TempDir;

struct Folders(TempDir);

impl Folders {
    fn with_photos(count: usize, contents: &str) -> Self {
        let folders = Self(tempfile::tempdir().unwrap());
        fs::create_dir(folders.photos()).unwrap();
        folders.write_photos(count, contents);
        folders
    }

    /// They always get the same date, so a scan cannot tell that they have been rewritten.
    fn write_photos(&self, count: usize, contents: &str) {
        for number in 0..count {
            let mut file = File::create(self.photos().join(format!("{number}.jpg"))).unwrap();
            file.write_all(contents.as_bytes()).unwrap();
            file.set_modified(UNIX_EPOCH + secs(1)).unwrap();
        }
    }

    fn photos(&self) -> PathBuf {
        self.0.path().join("photos")
    }

    fn data(&self) -> &Path {
        self.0.path()
    }
}

struct Running {
    scheduler: Scheduler,
    client: Client,
    stop: CancelToken,
    thread: JoinHandle<TaskResult>,
}

impl Running {
    fn start(folders: &Folders, scheduler: Scheduler) -> Self {
        let service =
            Service::start(scheduler.clone(), &folders.photos(), folders.data(), "127.0.0.1:0");
        let (service, stop) = (service.unwrap(), CancelToken::new());
        let (client, on_stop) = (Client::connect(service.address()).unwrap(), stop.clone());
        Self { scheduler, client, stop, thread: thread::spawn(move || service.run_until(&on_stop)) }
    }

    fn on(clock: &ManualClock, folders: &Folders) -> Self {
        Self::start(folders, Scheduler::builder().clock(clock.clone()).build())
    }

    fn get(&mut self, path: &str) -> String {
        let reply = self.client.get(path).unwrap();
        assert_eq!(reply.status, 200, "{}", reply.text());
        reply.text()
    }

    fn post(&mut self, path: &str) -> u16 {
        self.client.call("POST", path, "").unwrap().status
    }

    fn count(&mut self) -> usize {
        self.get("/count").parse().unwrap()
    }

    fn checksums(&mut self) -> Vec<u64> {
        let photos: Vec<Value> = serde_json::from_str(&self.get("/photos")).unwrap();
        photos.iter().map(|photo| photo["checksum"].as_u64().unwrap()).collect()
    }

    /// The task's row on the status page.
    fn status_of(&mut self, task: &str) -> String {
        let page = self.get("/status");
        page.split("<tr>").find(|row| row.contains(&format!(">{task}<"))).unwrap().to_owned()
    }

    /// A response can reach the client a moment before its request ends.
    fn advance(&self, clock: &ManualClock, time: Duration) {
        eventually("the requests have ended", || self.scheduler.stats().light_in_flight == 0);
        assert!(self.scheduler.drain(PATIENCE));
        clock.advance(time);
    }

    fn stop(self) {
        self.stop.cancel();
        self.thread.join().unwrap().unwrap();
        assert_eq!((self.scheduler.stats().live, self.scheduler.stats().failed), (0, 0));
    }
}

#[test]
fn a_scan_that_is_stopped_half_way_goes_on_after_a_restart() {
    const PHOTOS: usize = 3000;
    let folders = Folders::with_photos(PHOTOS, "old");
    let mut service = Running::start(&folders, Scheduler::new());
    assert_eq!([service.post("/throttle/2"), service.post("/tasks/scan/run")], [204, 204]);
    eventually("a photo is indexed", || service.count() > 0);
    assert_eq!(service.post("/tasks/scan/pause"), 204);
    let status = service.status_of("scan");
    assert!(status.contains("paused"), "{status}");
    assert!(status.contains("of 3,000"), "{status}");
    service.stop();
    assert!(!folders.data().join("index.db-wal").exists(), "the database is closed");

    folders.write_photos(PHOTOS, "new");
    let mut service = Running::start(&folders, Scheduler::new());
    assert_eq!(service.post("/tasks/scan/pause"), 204);
    let before = service.checksums();
    assert!((1..PHOTOS).contains(&before.len()), "{}", before.len());
    assert_eq!([service.post("/tasks/scan/run"), service.post("/tasks/scan/resume")], [204, 204]);
    eventually("the scan has ended", || service.status_of("scan").contains("completed"));
    let after = service.checksums();
    assert_eq!((after.len(), &after[..before.len()]), (PHOTOS, &before[..]), "none is read twice");
    assert_ne!(after.first(), after.last());
    assert_eq!(service.get("/photos/1"), "new");
    service.stop();
}

#[test]
fn a_machine_that_is_off_at_night_is_backed_up_once_a_day() {
    let folders = Folders::with_photos(2, "photo");
    let archive = folders.data().join("photos.tar.gz");
    // The job follows the machine's time zone, so find out when 03:00 is.
    let scheduler = Scheduler::builder().clock(ManualClock::new()).build();
    let night = scheduler.task(&CancelToken::new(), "night").cron("0 3 * * *").spawn(|_| Ok(()));
    let night = night.unwrap().info().next_run.unwrap();

    for (hours_later, is_due) in [(5, true), (9, false), (24 + 5, true)] {
        let clock = ManualClock::starting_at(night + secs(hours_later * 3600));
        let mut service = Running::on(&clock, &folders);
        assert_eq!(service.status_of("backup").contains("without traffic"), is_due);
        service.advance(&clock, secs(60));
        if is_due {
            // tar takes real time, and each look at the page makes it give way for 10 ms of manual time.
            eventually("it has run", || {
                service.advance(&clock, ms(10));
                service.status_of("backup").contains("completed")
            });
            let listing = Command::new("tar").arg("-tzf").arg(&archive).output().unwrap().stdout;
            assert!(String::from_utf8(listing).unwrap().contains("1.jpg"));
        }
        service.stop();
        assert_eq!(fs::remove_file(&archive).is_ok(), is_due);
    }
}

#[test]
fn polls_do_not_keep_the_scan_from_starting_but_visits_and_a_throttle_do() {
    let (folders, clock) = (Folders::with_photos(3, "photo"), ManualClock::new());
    let mut service = Running::on(&clock, &folders);
    assert_eq!(service.post("/tasks/backup/pause"), 204);
    for _ in 0..5 {
        assert_eq!(service.get("/photos"), "[]");
        service.advance(&clock, secs(1));
    }
    assert_eq!(service.post("/throttle/0"), 204);
    service.advance(&clock, secs(10));
    assert!(service.status_of("scan").contains("a throttle has stopped all work"));
    assert_eq!(service.client.call("DELETE", "/throttle", "").unwrap().status, 204);
    for _ in 0..2 {
        assert_eq!(service.count(), 0);
        service.advance(&clock, secs(1));
    }
    assert_eq!(service.count(), 3);

    fs::remove_file(folders.photos().join("0.jpg")).unwrap();
    service.advance(&clock, secs(15 * 60));
    assert_eq!(service.count(), 2);
    service.stop();
}

#[test]
fn a_bad_request_is_refused() {
    let folders = Folders::with_photos(0, "");
    let mut service = Running::on(&ManualClock::new(), &folders);
    let paths =
        ["/throttle/101", "/throttle/NaN", "/tasks/other/run", "/tasks/scan/stop", "/other"];
    assert_eq!(paths.map(|path| service.post(path)), [400, 400, 404, 404, 404]);
    assert_eq!(service.client.get("/photos/7").unwrap().status, 404);
    service.stop();
}
