//! What must not reach a store or a shared page, and what must still arrive.

use crate::world::{World, assert_same};

#[test]
fn what_is_no_folder_is_not_taken_for_one() {
    let world = World::new();
    let source = world.clone("source").without("LEFTOFF_STORE");
    source.sh("git remote add backup $ORIGIN; echo work > new; mkdir -p ~/.config/leftoff");
    let before = source.bytes();
    for store in ["me@host:dir", "host:dir", "origin", "backup"] {
        let config = |key| format!("echo \"{key} = '{store}'\" > ~/.config/leftoff/config.toml");
        for script in [
            format!("leftoff snapshot --store {store}"),
            format!("cd src; LEFTOFF_STORE={store} leftoff snapshot"),
            format!("cd ..; leftoff -C project snapshot --store {store}"),
            format!("leftoff run --store {store} -- leftoff snapshot"),
            format!("{}; leftoff snapshot", config("store")),
            format!("{}; leftoff snapshot", config("[store]\ntype = 'localfs'\npath")),
        ] {
            source.exits(1, &script).says("not a folder").says("./NAME");
        }
    }
    assert_same(&before, &source.bytes());
    for store in ["kept", "./origin"] {
        source.sh(&format!("leftoff snapshot --store {store}; test -d {store}/tasks"));
    }
}
