//! Some harnesses start their hooks without most of their own environment, to keep credentials
//! from them. A hook takes back what says where its work belongs, and never a credential.

use std::collections::BTreeMap;
use std::env::var_os;
use std::ffi::OsString;

use leftoff_core::secrets::of_variable;

use super::ancestors::up_to_harness;
use crate::settings::is_handoff_on;
use crate::variables;

const OWN: &str = "LEFTOFF_";
const PREFIXES: [&str; 3] = [OWN, "OZ_RUN_ID", "OZ_SNAPSHOT_"];
const FOLDERS: [&str; 4] = ["HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"];
/// Without these, a store's address could name a bucket on some other server.
const ROUTES: [&str; 4] = ["_ENDPOINT", "_BASE_URL", "_REGION", "_PROXY"];

fn is_setting(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || FOLDERS.contains(&&*name)
        || ROUTES.iter().any(|route| name.contains(route))
}

/// The settings that the harness above this process has, and did not pass on. A hook should start
/// itself again with them, before it reads its payload.
///
/// If one of leftoff's own is a credential, these turn the handoff off instead, as the work must
/// not be stored in some other way than was asked for.
pub fn stripped_settings() -> BTreeMap<String, OsString> {
    let (home, mut stripped) = (var_os("HOME"), BTreeMap::new());
    for process in up_to_harness() {
        let theirs = process.environment();
        // Whoever gave the hook another home meant it to have other settings.
        if home.is_some() && theirs.get("HOME") != home.as_ref() {
            break;
        }
        // A run has chosen what its agent gets.
        let run = var_os(variables::RUN).or(stripped.get(variables::RUN).cloned());
        if run.is_some() && theirs.get(variables::RUN) != run.as_ref() {
            break;
        }
        for (name, value) in theirs {
            if is_setting(&name) && var_os(&name).is_none() {
                stripped.entry(name).or_insert(value);
            }
        }
    }
    let has_run = var_os(variables::RUN).is_some() || stripped.contains_key(variables::RUN);
    let credentials = stripped.extract_if(.., |name, value| {
        name == variables::KEY || !of_variable(name, &value.to_string_lossy()).is_empty()
    });
    let own = Vec::from_iter(credentials.map(|(name, _)| name).filter(|it| it.starts_with(OWN)));
    // A run takes the snapshots, and has them all.
    if !own.is_empty() && !has_run && is_handoff_on() {
        tracing::warn!(
            "nothing is handed off, as the harness keeps {} from its hooks; start it with `leftoff run`",
            own.join(" and ")
        );
        stripped.insert(variables::HANDOFF.into(), "off".into());
    }
    stripped
}
