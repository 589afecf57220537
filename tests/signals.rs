//! The shutdown recipes, each as a process that gets a real signal or loses its listener.

#![cfg(target_os = "linux")]

#[path = "../examples/shutdown_rouille.rs"]
mod shutdown_rouille;
#[path = "../examples/shutdown_tiny_http.rs"]
mod shutdown_tiny_http;

use std::io::{BufRead, BufReader, Lines, Write};
use std::net::SocketAddr;
use std::process::{Child, ChildStdout, Command, Stdio};

use offpeak::TaskResult;
use rustix::process::{Pid, Signal, kill_process};
use support::http::Client;
use support::process::{child, eventually, run_out_of_descriptors};
use support::traffic::Load;

struct Running {
    process: Child,
    lines: Lines<BufReader<ChildStdout>>,
    address: SocketAddr,
}

impl Running {
    fn start(command: &mut Command) -> Self {
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let address = lines.find_map(|line| line.ok()?.split_once("listening on ")?.1.parse().ok());
        Self { process, lines, address: address.unwrap() }
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }

    /// Whether it exits with success, and whether it has closed its database.
    fn end(mut self) -> (bool, bool) {
        eventually("the process has exited", || self.process.try_wait().unwrap().is_some());
        let is_closed = self.lines.any(|line| line.unwrap() == "the database is closed");
        (self.process.wait().unwrap().success(), is_closed)
    }
}

fn always_exits(recipe: fn() -> TaskResult) {
    let Some(mut command) = child(&[]) else { return recipe().unwrap() };
    for signal in [Signal::INT, Signal::TERM] {
        let running = Running::start(&mut command);
        let load = Load::start(running.address, "/", 8);
        load.expect(200);
        running.signal(signal);
        assert_eq!(running.end(), (true, true));
    }

    let running = Running::start(&mut command);
    run_out_of_descriptors(running.process.id(), running.address);
    assert_eq!(running.end(), (false, true));

    // The server answers, and then waits for ever for the body.
    let running = Running::start(&mut command);
    let mut stalled = Client::connect(running.address).unwrap();
    stalled.socket().write_all(b"POST / HTTP/1.1\r\nContent-Length: 99999\r\n\r\n").unwrap();
    stalled.head().unwrap();
    running.signal(Signal::TERM);
    assert_eq!(running.end(), (true, false));
}

#[test]
fn the_rouille_recipe_exits_on_a_signal_and_fails_if_its_listener_dies() {
    always_exits(shutdown_rouille::main);
}

#[test]
fn the_tiny_http_recipe_exits_on_a_signal_and_fails_if_its_listener_dies() {
    always_exits(shutdown_tiny_http::main);
}
