//! Starting a site in another process, and sending it traffic.

use std::io::{BufRead, BufReader, Lines, Write};
use std::net::SocketAddr;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use fastrand::Rng;
use support::http::Client;
use support::process::{Side, pin};
use support::samples::Samples;
use support::traffic::{self, Load, Record};
use support::{ms, us};

use crate::cases::{Case, Open, Traffic};
use crate::site::Site;

/// In the environment of a child, the site that it is to run, as JSON.
pub const SITE: &str = "OFFPEAK_BENCH_SITE";

/// A site's process, which ends when this is dropped.
pub struct Process {
    child: Child,
    output: Lines<BufReader<ChildStdout>>,
    address: SocketAddr,
}

/// What came of one stretch of traffic.
pub struct Run {
    /// In milliseconds.
    pub latencies: Samples,
    pub responses: f64,
    pub steps: f64,
    /// In seconds, as are the rest.
    pub length: f64,
    pub server_cpu: f64,
    /// The time between bursts, or between long requests.
    pub gaps: f64,
}

impl Process {
    /// Leaves the calling thread on the clients' core.
    pub fn start(site: Site) -> Self {
        pin(Side::Both);
        let mut command = Command::new(env::current_exe().unwrap());
        command.env(SITE, serde_json::to_string(&site).unwrap());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        pin(Side::Client);
        let mut output = BufReader::new(child.stdout.take().unwrap()).lines();
        let address = output.next().unwrap().unwrap().parse().unwrap();
        Self { child, output, address }
    }

    /// Sends the case's traffic for about `length`.
    pub fn measure(&mut self, case: Case, seed: u64, length: Duration) -> Run {
        let address = self.address;
        if case.both_cores {
            pin(Side::Both);
        }
        let _download = (case.open == Open::Download).then(|| traffic::stalled_download(address));
        if case.open == Open::Polls {
            keep_polling(address);
        }
        let load = (case.traffic == Traffic::Saturated).then(|| Load::start(address, "/", 4));
        // Past `max_pause` at saturation, so that the work is getting its share.
        thread::sleep(if load.is_some() { ms(1200) } else { ms(150) });

        let answered = || load.as_ref().map_or(0, Load::answered);
        let ([steps_before, cpu_before], answered_before) = (self.totals(), answered());
        let start = Instant::now();
        let record = match case.traffic {
            Traffic::Random(rate) => traffic::random(address, seed, rate.into(), length),
            Traffic::Bursts => traffic::bursts(address, seed, |_| start.elapsed() < length),
            Traffic::Long => long_requests(address, seed, length),
            Traffic::None | Traffic::Saturated => {
                thread::sleep(length);
                Record::default()
            }
        };
        let ([steps, cpu], length) = (self.totals(), start.elapsed());
        let busy = match case.traffic {
            Traffic::Bursts => record.in_bursts(),
            _ => record.0.iter().map(|request| request.end - request.start).sum(),
        };
        Run {
            latencies: record.latencies(),
            responses: (answered() - answered_before) as f64,
            steps: steps - steps_before,
            length: length.as_secs_f64(),
            server_cpu: cpu - cpu_before,
            gaps: length.saturating_sub(busy).as_secs_f64(),
        }
    }

    /// Responses in a second, to eight clients that never pause.
    pub fn throughput(&self) -> f64 {
        let load = Load::start(self.address, "/", 8);
        load.expect(1000);
        let (before, start) = (load.answered(), Instant::now());
        thread::sleep(ms(600));
        (load.answered() - before) as f64 / start.elapsed().as_secs_f64()
    }

    /// The steps done, and the CPU time used.
    fn totals(&mut self) -> [f64; 2] {
        writeln!(self.child.stdin.as_ref().unwrap()).unwrap();
        let line = self.output.next().unwrap().unwrap();
        let (steps, cpu) = line.split_once(' ').unwrap();
        [steps, cpu].map(|figure| figure.parse().unwrap())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // This closes its input first, which is what ends it.
        self.child.wait().unwrap();
    }
}

fn long_requests(address: SocketAddr, seed: u64, length: Duration) -> Record {
    let (mut client, mut rng) = (Client::connect(address).unwrap(), Rng::with_seed(seed));
    let (start, mut record) = (Instant::now(), Record::default());
    while start.elapsed() < length {
        thread::sleep(us(rng.u64(100_000..400_000)));
        record.0.push(traffic::timed(&mut client, "/long").unwrap());
    }
    record
}

/// Returns once ten clients are polling, evenly spread. They stop when the server does.
fn keep_polling(address: SocketAddr) {
    for index in 1..=10 {
        let mut client = Client::connect(address).unwrap();
        thread::spawn(move || {
            let mut path = format!("/poll/{}", index * 500);
            while client.get(&path).is_ok() {
                path = "/poll/5000".into();
            }
        });
    }
    thread::sleep(ms(200));
}
