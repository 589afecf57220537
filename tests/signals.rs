//! The shutdown recipes, each as a process that gets a real signal under steady traffic.

#![cfg(target_os = "linux")]

#[path = "../examples/shutdown_rouille.rs"]
mod shutdown_rouille;
#[path = "../examples/shutdown_tiny_http.rs"]
mod shutdown_tiny_http;

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use offpeak::TaskResult;
use rustix::process::{Pid, Signal, kill_process};
use support::process::child;
use support::traffic::Load;

fn stops_cleanly(recipe: fn() -> TaskResult) {
    let Some(mut command) = child(&[]) else { return recipe().unwrap() };
    for signal in [Signal::INT, Signal::TERM] {
        let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines().map(Result::unwrap);
        let address = lines.find_map(|line| line.split_once("listening on ")?.1.parse().ok());
        let load = Load::start(address.unwrap(), "/", 8);
        load.expect(200);
        kill_process(Pid::from_child(&process), signal).unwrap();
        assert_eq!(lines.next().as_deref(), Some("the database is closed"));
        assert!(process.wait().unwrap().success());
    }
}

#[test]
fn rouille_stops_on_a_signal_and_closes_its_database() {
    stops_cleanly(shutdown_rouille::main);
}

#[test]
fn tiny_http_stops_on_a_signal_and_closes_its_database() {
    stops_cleanly(shutdown_tiny_http::main);
}
