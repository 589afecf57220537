//! The HTTP interface.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use offpeak::{Counted, Scheduler, Throttle};
use rouille::{Request, Response, router};

use crate::index::Index;

pub struct Routes {
    scheduler: Scheduler,
    index: Arc<Index>,
    photos: PathBuf,
    throttle: Mutex<Option<Throttle>>,
}

/// Work gives way to every request. But neither a tab that polls nor a slow download must keep it from starting.
pub fn counted(request: &Request) -> Counted {
    match request.url().as_str() {
        "/count" | "/status" => Counted::Light,
        url if url.starts_with("/photos/") => Counted::Light,
        _ => Counted::Full,
    }
}

impl Routes {
    pub fn new(scheduler: Scheduler, index: Arc<Index>, photos: PathBuf) -> Self {
        Self { scheduler, index, photos, throttle: Mutex::new(None) }
    }

    pub fn answer(&self, request: &Request) -> Response {
        self.route(request).unwrap_or_else(|error| refusal(500, &error.to_string()))
    }

    fn route(&self, request: &Request) -> anyhow::Result<Response> {
        Ok(router!(request,
            (GET) (/photos) => { Response::json(&self.index.photos(0, i64::MAX)?) },
            (GET) (/photos/{id: i64}) => { self.download(id)? },
            (GET) (/count) => { Response::json(&self.index.count()?) },
            (GET) (/status) => { Response::html(self.scheduler.status_html()) },
            (POST) (/tasks/{name: String}/{action: String}) => { self.steer(&name, &action) },
            (POST) (/throttle/{percent: String}) => {
                match percent.parse::<f64>() {
                    Ok(percent @ 0.0..=100.0) => self.set_throttle(Some(percent / 100.0)),
                    _ => refusal(400, "the percentage must be a number from 0 to 100"),
                }
            },
            (DELETE) (/throttle) => { self.set_throttle(None) },
            _ => refusal(404, "no such route"),
        ))
    }

    fn download(&self, id: i64) -> anyhow::Result<Response> {
        let Some(name) = self.index.name_of(id)? else {
            return Ok(refusal(404, "no such photo"));
        };
        let extension = Path::new(&name).extension().unwrap_or_default().to_string_lossy();
        let kind = rouille::extension_to_mime(&extension.to_lowercase());
        Ok(Response::from_file(kind, File::open(self.photos.join(&name))?))
    }

    fn steer(&self, name: &str, action: &str) -> Response {
        let Some(task) = self.scheduler.find(name) else {
            return refusal(404, "the tasks are scan and backup");
        };
        let is_done = match action {
            "pause" => task.pause(),
            "resume" => task.resume(),
            "run" => task.run_now(),
            _ => return refusal(404, "the actions are pause, resume and run"),
        };
        if is_done { Response::empty_204() } else { refusal(503, "the server is stopping") }
    }

    fn set_throttle(&self, share: Option<f64>) -> Response {
        *self.throttle.lock().unwrap() = share.map(|share| self.scheduler.throttle(share));
        Response::empty_204()
    }
}

fn refusal(status: u16, cause: &str) -> Response {
    Response::text(format!("{cause}\n")).with_status_code(status)
}
