//! A limited user, on every path that a request can take.

use super::{as_app, code, define_app};
use crate::harness::{Engine, Launch, Protocol, Server, Value, wait_until};

#[test]
fn a_pipeline_gets_a_verdict_for_each_request_on_any_core() {
    for cores in [1, 3] {
        let server = Server::start(cores, Engine::Memory);
        let mut admin = define_app(&server, "+@all -append ~own* %R~read* db=0");
        let mut random = fastrand::Rng::with_seed(1);
        let mut case = || {
            let n = random.u8(..20);
            match random.u8(..12) {
                0 => (format!("SET other{n} 1"), "NOPERM"),
                1 => (format!("INCR read{n}"), "NOPERM"),
                2 => (format!("MSET own{n} 1 other{n} 1"), "NOPERM"),
                3 => (format!("APPEND own{n} x"), "NOPERM"),
                4 => (format!("COPY own{n} read{n}"), "NOPERM"),
                5 => (format!("MGET own{n} read{n}"), "OK"),
                6 => (format!("GET read{n}"), "OK"),
                7 => ("SELECT 1".to_owned(), "NOPERM"),
                _ => (format!("INCR own{n}"), "OK"),
            }
        };
        for protocol in Protocol::ALL {
            let (lines, wanted): (Vec<_>, Vec<_>) = (0..600).map(|_| case()).unzip();
            let replies = as_app(&server, protocol).run_all(&lines);
            assert_eq!(replies.iter().map(code).collect::<Vec<_>>(), wanted);
        }
        assert!(admin.run("KEYS *").items().iter().all(|key| key.text().starts_with("own")));
        let replies = admin.run_all(&["SET other 1", "AUTH app word", "GET other", "GET own1"]);
        assert_eq!(replies.iter().map(code).collect::<Vec<_>>(), ["OK", "OK", "NOPERM", "OK"]);
    }
}

#[test]
fn scripts_and_functions_are_limited_on_whichever_core_they_run() {
    let server = Server::start(3, Engine::Memory);
    let mut admin = define_app(&server, "+@all -del ~{own* db=0");
    let library = "#!lua name=l\nredis.register_function('f', \
                   function(keys, args) return redis.call(unpack(args)) end)";
    assert_eq!(admin.call(&["FUNCTION", "LOAD", library]).text(), "l");
    let mut app = as_app(&server, Protocol::Resp2);
    for own in (0..12).map(|n| format!("{{own{n}}}")) {
        for run in ["EVAL return(redis.call(unpack(ARGV)))", "FCALL f"] {
            assert_eq!(app.run(&format!("{run} 1 {own} SET {own} 1")), Value::ok());
            let beside = format!("SET x{own} 1");
            for call in [&beside, "GET other", &format!("DEL {own}"), "SELECT 1", "PUBLISH c m"] {
                let line = format!("{run} 1 {own} {call}");
                assert!(app.run(&line).error().contains("ACL failure in script"), "{line}");
                let replies = app.run_all(&["MULTI", &line, "EXEC"]);
                assert!(replies[2].items()[0].error().contains("ACL failure in script"), "{line}");
            }
        }
    }
    assert_eq!(admin.run("DBSIZE").integer(), 12);
}

#[test]
fn a_transaction_is_checked_in_the_database_that_it_selects() {
    let server = Server::start(2, Engine::Memory);
    define_app(&server, "+@all ~* db=1");
    let mut app = as_app(&server, Protocol::Resp2);
    assert_eq!(code(&app.run("SET k v")), "NOPERM");
    let replies = app.run_all(&["MULTI", "SELECT 1", "SET k v", "EXEC"]);
    assert_eq!(replies[3].items(), [Value::ok(), Value::ok()]);
}

#[test]
fn hot_keys_and_their_copies_stay_within_the_patterns() {
    let launch = Launch::new(3, Engine::Memory).with("hot-period-ms", 20);
    let server = launch.with("hot-requests-per-sec", 1).start();
    let mut admin = define_app(&server, "+@all ~own* &*").resp3();
    let [mut app, mut listener] = [(); 2].map(|()| as_app(&server, Protocol::Resp3));
    listener.run("SUBSCRIBE __hot__");
    let mut witness = server.client().resp3();
    witness.run("SUBSCRIBE __hot__");

    admin.run_all(&[
        "SET other 1",
        "HOT.MARK KEY other",
        "HOT.MARK PREFIX o",
        "HOT.MARK PREFIX own:",
    ]);
    assert_eq!(app.run("HOT.MARK KEY own1"), Value::ok());
    for line in ["HOT.MARK KEY other", "HOT.UNMARK PREFIX o", "HOT.MARK NAMESPACE"] {
        assert_eq!(code(&app.run(line)), "NOPERM");
    }
    let marks = app.run("HOT.MARKS");
    let names: Vec<_> = marks.items().iter().map(|mark| mark.field("name").text()).collect();
    assert_eq!(names, ["own:", "own1"]);

    let mut readers: Vec<_> = (0..6).map(|_| server.client()).collect();
    let mut load = |key: &str| readers.iter_mut().for_each(|it| drop(it.run_all(&[key; 50])));
    wait_until("copies of the other key, and its event", || {
        load("GET other");
        admin.info("hot_copy_hits") > 0 && !witness.drain().is_empty()
    });
    wait_until("the user's own key to be listed", || {
        ["GET other", "GET other", "GET own2"].into_iter().for_each(&mut load);
        let listed = app.run("HOT.LIST COUNT 1");
        listed.items().iter().inspect(|it| assert_eq!(it.field("key").text(), "own2")).count() == 1
    });
    for mut reader in readers {
        let replies = reader.run_all(&["GET other", "AUTH app word", "GET other"]);
        assert_eq!(replies.iter().map(code).collect::<Vec<_>>(), ["OK", "OK", "NOPERM"]);
    }
    assert!(listener.read().items()[2].text().contains("\"own"));
}

#[test]
fn tracking_names_no_key_outside_the_patterns() {
    let server = Server::start(3, Engine::Memory);
    let mut admin = define_app(&server, "+@all ~own*");
    let mut app = as_app(&server, Protocol::Resp3);
    assert_eq!(app.run("CLIENT TRACKING ON BCAST"), Value::ok());
    admin.run_all(&["SET other 1", "SET own 1"]);
    assert_eq!(app.read().items()[1].items(), [Value::bulk("own")]);
    admin.run("ACL SETUSER app resetkeys");
    assert_eq!(app.read().items(), [Value::bulk("invalidate"), Value::Null]);
}
