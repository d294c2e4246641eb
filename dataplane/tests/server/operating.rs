//! What an operator uses around the server: its log, systemd, `doctor` and completions.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::process::Command;

use crate::harness::{
    Engine, Finished, Launch, PATIENCE, Process, deny_io_uring, limit_open_files,
};

fn heatsink(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_heatsink"));
    command.args(arguments);
    command
}

fn json_lines(output: &str) -> Vec<serde_json::Value> {
    output.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
}

#[test]
fn a_json_log_has_only_objects_even_for_a_failure() {
    let home = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let dir = home.path().join("two\nlines \"quoted\"");
    let serve = || {
        let mut command =
            heatsink(&["serve", "--port=0", "--cores=2", "--log-format=json", "--dir"]);
        command.arg(&dir);
        command
    };
    let mut server = Process::spawn(&mut serve());
    server.wait_for_line("is ready");
    let refused = Process::run(&mut serve());
    let error = json_lines(&refused.output).pop().unwrap();
    assert!(!refused.status.success() && error["level"] == "ERROR");
    assert!(error["message"].as_str().unwrap().contains("is locked"));

    server.signal(libc::SIGTERM);
    let lines = json_lines(&server.wait().output);
    let ready = lines.iter().find(|line| line["address"].is_string()).unwrap();
    assert!(
        ready["cores"] == 2
            && ready["engine"] == "durable"
            && ready["dir"] == dir.to_str().unwrap()
    );
}

#[test]
fn systemd_is_told_when_the_server_is_ready_and_the_level_quietens_the_log() {
    let home = tempfile::tempdir().unwrap();
    let systemd = UnixDatagram::bind(home.path().join("notify")).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let launch = Launch::new(1, Engine::Memory).with("log-level", "error");
    let mut server =
        Process::spawn(launch.command().env("NOTIFY_SOCKET", home.path().join("notify")));
    let mut message = [0; 64];
    let len = systemd.recv(&mut message).unwrap();
    assert_eq!(&message[..len], b"READY=1\n");
    server.signal(libc::SIGTERM);
    assert_eq!(server.wait().output, "");
}

fn line_about<'a>(finished: &'a Finished, subject: &str) -> &'a str {
    let line = finished
        .output
        .lines()
        .find(|line| line.get(6..).is_some_and(|it| it.starts_with(subject)));
    line.unwrap_or_else(|| panic!("nothing on {subject} in {finished:?}"))
}

#[test]
fn the_doctor_says_what_to_change_and_leaves_nothing() {
    let home = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let doctor = |arguments: &[&str]| {
        let mut command = heatsink(&["doctor", "--cores=1", "--dir=not/yet/made"]);
        command.args(arguments).current_dir(&home);
        command
    };
    let healthy = Process::run(&mut doctor(&[]));
    assert!(
        healthy.status.success() && line_about(&healthy, "io_uring").starts_with("ok"),
        "{healthy:?}"
    );
    assert!(line_about(&healthy, "disk sync").contains("median"));
    assert_eq!(fs::read_dir(&home).unwrap().count(), 0);

    let mut cramped = doctor(&["--maxmemory=0"]);
    limit_open_files(&mut cramped, 100, 100);
    let cramped = Process::run(&mut cramped);
    assert!(cramped.status.success() && cramped.output.contains("raise ulimit -n"), "{cramped:?}");
    assert!(line_about(&cramped, "memory").starts_with("warn"));

    fs::write(home.path().join("file"), "").unwrap();
    let mut unfit = doctor(&["--dir=file/data", "--bind=0.0.0.0"]);
    deny_io_uring(&mut unfit);
    let unfit = Process::run(&mut unfit);
    assert!(!unfit.status.success() && unfit.output.contains("seccomp"), "{unfit:?}");
    for subject in ["settings", "io_uring", "data folder"] {
        assert!(line_about(&unfit, subject).starts_with("FAIL"), "{unfit:?}");
    }
}

#[test]
fn bash_completes_a_setting() {
    let script =
        "source <(\"$0\" completions bash); COMP_WORDS=(heatsink serve --merge-w); COMP_CWORD=2
        _heatsink heatsink --merge-w serve; echo \"${COMPREPLY[@]}\"";
    let finished =
        Process::run(Command::new("bash").args(["-c", script, env!("CARGO_BIN_EXE_heatsink")]));
    assert_eq!(finished.output.trim(), "--merge-window-us");
}
