use heatsink_client::{Command, Error, Script, Value};

use crate::support::{connect, server};

#[tokio::test]
async fn a_script_runs_once_whether_or_not_the_server_has_it() -> Result<(), Error> {
    let server = server(3);
    let client = connect(server.address()).await;
    let add = Script::new("return redis.call('INCRBY', KEYS[1], ARGV[1])");
    assert_eq!(client.run_script(&add, ["n"], [1]).await?, Value::Int(1));
    assert_eq!(client.run_script(&add, ["n"], [2]).await?, Value::Int(3));
    client.call(Command::new("SCRIPT").arg("FLUSH")).await?;
    assert_eq!(client.run_script(&add, ["n"], [4]).await?, Value::Int(7));
    assert!(client.run_script(&add, ["n"], ["x"]).await.is_err());

    let stats = client.call(Command::new("INFO").arg("commandstats")).await?;
    assert!(format!("{stats:?}").contains("cmdstat_eval:calls=2,"), "{stats:?}");

    let library = "#!lua name=l\nredis.register_function('f', function(k, a) return #k + a[1] end)";
    client.call(Command::new("FUNCTION").args(["LOAD", library])).await?;
    assert_eq!(client.call_function("f", ["a", "b"], [5]).await?, Value::Int(7));
    Ok(())
}
