//! A backup is one point in time, whatever is written meanwhile.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::thread;

use super::*;
use crate::harness::wait_until;

const ACCOUNTS: usize = 24;

fn all(name: &str) -> impl Iterator<Item = String> {
    (0..ACCOUNTS).map(move |nth| format!("{name}{nth}"))
}

fn numbers(client: &mut Client, name: &str) -> Vec<i64> {
    let values = client.run(&format!("MGET {}", all(name).collect::<Vec<_>>().join(" ")));
    let number = |it: &Value| if it.is_null() { 0 } else { it.text().parse().unwrap() };
    values.items().iter().map(number).collect()
}

/// The lines of each writer, by round.
const WRITERS: [fn(i64) -> Vec<String>; 3] = [
    |round| {
        let pairs: Vec<_> = all("twin").map(|key| format!("{key} {round}")).collect();
        vec![format!("MSET {}", pairs.join(" "))]
    },
    |round| {
        let [from, to] = [5, 7].map(|step| (round as usize * step + step) % ACCOUNTS);
        let moves =
            [format!("DECRBY account{from} {round}"), format!("INCRBY account{to} {round}")];
        [&["MULTI".into()], &moves[..], &["EXEC".into()]].concat()
    },
    |round| {
        let mut lines: Vec<_> = all("step").map(|key| format!("INCR {key}")).collect();
        lines.push(format!("RENAME token{} token{round}", round - 1));
        lines
    },
];

#[test]
fn writes_over_three_cores_are_in_a_backup_whole_and_in_order() {
    for engine in ENGINES {
        let (server, home) = (Server::start(3, engine), scratch());
        add_noise(&mut server.client(), 3000, 300);
        server.client().run("SET token0 here");
        let (stop, done) = (AtomicBool::new(false), WRITERS.map(|_| AtomicI64::new(0)));
        let rounds = || done.each_ref().map(|it| it.load(SeqCst));
        let backups = thread::scope(|scope| {
            for (lines, done) in WRITERS.iter().zip(&done) {
                let (mut client, stop) = (server.client(), &stop);
                scope.spawn(move || {
                    for round in (1..200_000).take_while(|_| !stop.load(SeqCst)) {
                        run_all(&mut client, &lines(round));
                        done.store(round, SeqCst);
                    }
                });
            }
            wait_until("the writers", || rounds().iter().all(|&round| round > 3));
            let backups = ["a", "b", "c"].map(|name| {
                let (file, before) = (home.path().join(name), rounds());
                (Process::run(against(&server, "backup").arg(&file)), file, before)
            });
            stop.store(true, SeqCst);
            backups
        });

        for (finished, file, before) in backups {
            assert!(finished.status.success(), "{}", finished.output);
            let copy = restored(&file, 1);
            let client = &mut copy.client();
            let (twins, steps) = (numbers(client, "twin"), numbers(client, "step"));
            assert!(twins.iter().all(|&it| it == twins[0] && it >= before[0]), "{twins:?}");
            assert_eq!(numbers(client, "account").iter().sum::<i64>(), 0);
            let last = steps[ACCOUNTS - 1];
            assert!(steps.is_sorted_by(|a, b| a >= b) && steps[0] <= last + 1, "{steps:?}");
            assert!(last >= before[2]);
            let tokens = client.run("KEYS token*");
            let [token] = tokens.items() else { panic!("{tokens:?}") };
            assert!([last - 1, last].iter().any(|it| token.text() == format!("token{it}")));
            assert_eq!(client.run("KEYS noise*").items().len(), 3000);
        }
    }
}

#[test]
fn nothing_that_follows_the_start_shows() {
    for engine in ENGINES {
        let (server, home) = (Server::start(3, engine), scratch());
        let (mut client, mut reader) = (server.client(), server.client());
        // The reading stops a few blocks ahead, far short of these.
        add_noise(&mut client, 600, 10_000);
        add_every_type(&mut client);
        let expected = contents(&mut client);
        assert_eq!(reader.run("BACKUP.START"), Value::ok());
        let changes = [
            "HDEL large:hash field1",
            "LPOP large:list",
            "SETBIT large:bitmap 3 1",
            "PERSIST expiring",
            "RENAME small:set moved",
            "SWAPDB 0 3",
            "INCR number",
            "SELECT 3",
            "DEL large:zset",
            "FLUSHALL",
            "SET new key",
        ];
        run_all(&mut client, &changes);

        let file = home.path().join("backup");
        std::fs::write(&file, stream::rest_of(&mut reader).unwrap()).unwrap();
        assert!(contents(&mut restored(&file, 2).client()) == expected);
    }
}
