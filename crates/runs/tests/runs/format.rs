use bstr::ByteSlice;
use leftoff_core::Credentials;
use leftoff_runs::{Error, Record, Status};

use crate::world::*;

#[test]
fn the_published_schema_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/schemas/run.schema.json");
    let schema = format!("{:#}\n", Record::schema());
    if std::env::var_os("UPDATE_SCHEMAS").is_some() {
        std::fs::write(path, &schema).unwrap();
    }
    let published: serde_json::Value =
        serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    assert!(published == Record::schema(), "run this test with UPDATE_SCHEMAS=1");
    Status::ALL.iter().for_each(|status| assert_eq!(serde_json::json!(status), status.name()));
}

#[test]
fn a_record_travels_as_json_and_a_newer_one_is_refused() {
    let record = World::repo("").run("r", "printf '\\351' > \"$(printf 'n\\351')\"");
    assert_eq!(Record::parse(&record.to_json()).unwrap(), record);
    assert!(matches!(Record::parse(br#"{"format": 2, "id": []}"#), Err(Error::Newer(2))));
    for bad in [&b"[]"[..], b"", br#"{"format": 1}"#] {
        assert!(matches!(Record::parse(bad), Err(Error::Malformed(_))));
    }
}

#[test]
fn a_diff_can_be_of_chosen_paths() {
    let script = "echo 'diff --git a/b b/b' >> a; rm b; ln -s a b; echo 1 | tee dir/c dirt";
    let record = World::repo("").run("r", script);
    let headers = |path: &str| {
        record.diff_of(&[path]).unwrap().lines().filter(|line| line.starts_with(b"diff")).count()
    };
    assert_eq!(["a", "b", "dir/", "./dir/c", "di", ".", ""].map(headers), [1, 2, 1, 1, 0, 5, 5]);
}

#[test]
fn credentials_are_listed_without_their_diff() {
    let key = "printf -- '-----BEGIN RSA PRIVATE KEY-----\\nSECRET\\n'";
    let world = World::repo(&format!("{key} > was"));
    let record = world.run("r", &format!("echo SECRET > .env; {key} > is; echo 1 | tee was b"));
    assert_eq!(record.withholding(&Credentials::default()), record);
    let sent = record.withholding(&Credentials::withheld_except(vec![]));
    assert_eq!(changed(&sent), [".env", "b", "is", "was"]);
    assert_eq!(sent.diff, record.diff_of(&["b"]));
    assert!(!sent.to_json().contains_str("SECRET"));
    let allowed = Credentials::withheld_except(vec![world.workspace.join("is")]);
    assert_eq!(record.withholding(&allowed).diff, record.diff_of(&["b", "is"]));
}
