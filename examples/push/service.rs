//! The HTTP interface. The scheduler is the only store: a push is a unique task named by its UUID.

use std::io::Read;
use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use anyhow::{Context as _, ensure};
use jiff::Timestamp;
use offpeak::{CancelToken, Error, OnDuplicate, Retry, Scheduler, TaskInfo};
use rouille::{Request, Response, router};
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::receiver;

const LARGEST_BODY: usize = 16 * 1024;

/// The body of a `POST`. With no field at all, the push is sent once, now.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Push {
    #[serde(default)]
    message: String,
    at: Option<Timestamp>,
    every_seconds: Option<f64>,
    times: Option<u32>,
    until: Option<Timestamp>,
}

pub struct Service {
    pub scheduler: Scheduler,
    pub cancel: CancelToken,
    pub receiver: SocketAddr,
}

impl Service {
    pub fn handle(&self, request: &Request) -> Response {
        router!(request,
            (POST) (/pushes) => { self.create(request).unwrap_or_else(|error| refusal(&error)) },
            (GET) (/pushes) => { Response::json(&Vec::from_iter(self.scheduler.tasks().iter().map(describe))) },
            (DELETE) (/pushes/{id: String}) => { self.remove(&id) },
            _ => failure(404, "no such route"),
        )
    }

    fn create(&self, request: &Request) -> anyhow::Result<Response> {
        let Push { message, at, every_seconds, times, until } = read(request)?;
        let every =
            every_seconds.map(Duration::try_from_secs_f64).transpose().context("every_seconds")?;
        let (id, receiver) = (Uuid::new_v4().to_string(), self.receiver);

        self.scheduler
            .task(&self.cancel, id.clone())
            .unique(OnDuplicate::Keep)
            .at(at.map(SystemTime::try_from).transpose().context("at")?)
            .every(every)
            .times(times)
            .until(until.map(SystemTime::try_from).transpose().context("until")?)
            .retry(Retry::attempts(5))
            .spawn(move |ctx| receiver::deliver(receiver, ctx.name(), &message))?;
        Ok(Response::json(&json!({ "id": id })).with_status_code(201))
    }

    fn remove(&self, id: &str) -> Response {
        match Uuid::parse_str(id.trim()).map(|id| self.scheduler.find(id.to_string())) {
            Ok(Some(push)) if push.cancel() => Response::empty_204(),
            Ok(_) => failure(404, "no such push is live"),
            Err(error) => failure(400, &format!("the id is not a UUID: {error}")),
        }
    }
}

fn read(request: &Request) -> anyhow::Result<Push> {
    let mut body = Vec::new();
    request.data().context("no body")?.take(LARGEST_BODY as u64 + 1).read_to_end(&mut body)?;
    ensure!(body.len() <= LARGEST_BODY, "the body is over {LARGEST_BODY} bytes");
    let mut json = serde_json::Deserializer::from_slice(&body);
    let push = serde_path_to_error::deserialize(&mut json)?;
    json.end()?;
    Ok(push)
}

fn describe(task: &TaskInfo) -> Value {
    json!({
        "id": task.name,
        "next": task.next_run.and_then(|time| Timestamp::try_from(time).ok()),
        "runs": task.runs,
        "failures": task.failures,
        "last_error": task.last_error,
    })
}

fn refusal(error: &anyhow::Error) -> Response {
    let status = match error.downcast_ref() {
        None | Some(Error::Schedule(_)) => 400,
        Some(_) => 503, // Full, or stopping.
    };
    failure(status, &format!("{error:#}"))
}

fn failure(status: u16, cause: &str) -> Response {
    Response::json(&json!({ "error": cause })).with_status_code(status)
}
