//! Each way to sign in, against a scripted cloud on loopback that notes who came.
//!
//! A machine here has no vendor's program but those that a test gives it, and every metadata
//! service is switched off or is the scripted cloud.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use leftoff_core::SnapshotSink;
use leftoff_core::conformance::{soon, task};
use leftoff_sink_object_store::BucketConfig;
use serde_json::json;

use crate::stores::peer;
use crate::stores::server::{TOKEN, serve};
use crate::world::{Machine, World, hand_off};

const FAR_OFF: &str = "2099-01-01T00:00:00Z";
const NOTHING: &str = "<Listing><Blobs/></Listing>";

struct Cloud {
    world: World,
    url: String,
    /// Each request for the bucket: its address, its authorization and its session token.
    seen: Arc<Mutex<Vec<String>>>,
}

fn keys(id: &str) -> String {
    json!({"Version": 1, "AccessKeyId": id, "SecretAccessKey": "hidden", "Expiration": FAR_OFF})
        .to_string()
}

/// The services that hand out credentials.
fn issue(uri: &Uri, headers: &HeaderMap, body: &str) -> Option<Response> {
    let has = |name, value: &str| headers.get(name).is_some_and(|found| found == value);
    let json = |value| axum::Json::<serde_json::Value>(value).into_response();
    let platform = |id| {
        json(
            json!({"AccessKeyId": id, "SecretAccessKey": "s", "Token": "t", "Expiration": FAR_OFF}),
        )
    };
    Some(match uri.path() {
        "/pod" if has("authorization", "pod") => platform("CONTAINER"),
        "/pod" => StatusCode::NOT_FOUND.into_response(),
        "/latest/api/token" => "session".into_response(),
        "/latest/meta-data/iam/security-credentials/" => "role".into_response(),
        "/latest/meta-data/iam/security-credentials/role" => platform("INSTANCE"),
        "/federation/credentials" if has("x-amz-sso_bearer_token", "signed-in") => {
            json(json!({"roleCredentials": {"accessKeyId": "SSO", "secretAccessKey": "s",
                "sessionToken": "t", "expiration": 4_000_000_000_000_u64}}))
        }
        "/" if body.contains("Action=AssumeRole") => format!(
            "<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>ROLE</AccessKeyId>\
            <SecretAccessKey>s</SecretAccessKey><SessionToken>t</SessionToken><Expiration>{FAR_OFF}\
            </Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>"
        )
        .into_response(),
        "/computeMetadata/v1/instance/service-accounts/default/token" => {
            json(json!({"access_token": "instance", "expires_in": 3600}))
        }
        _ => return None,
    })
}

impl Cloud {
    fn new() -> Self {
        Self::answering(|_, _| None)
    }

    /// The bucket is empty, unless `answer` has something else to say to a request.
    fn answering(
        answer: impl Fn(&Method, &str) -> Option<Response> + Send + Sync + 'static,
    ) -> Self {
        let (world, seen) = (World::stored_in("folder"), Arc::new(Mutex::new(Vec::new())));
        let (log, answer) = (seen.clone(), Arc::new(answer));
        let handle = async move |method: Method, uri: Uri, headers: HeaderMap, body: String| {
            issue(&uri, &headers, &body).unwrap_or_else(|| {
                let header = |name| headers.get(name).map_or("", |value| value.to_str().unwrap());
                let line =
                    format!("{uri} {} {}", header("authorization"), header("x-amz-security-token"));
                log.lock().unwrap().push(line.clone());
                answer(&method, &line).unwrap_or(NOTHING.into_response())
            })
        };
        let url = world.served.runtime.block_on(serve(axum::Router::new().fallback(handle)));
        Self { world, url, seen }
    }

    fn machine(&self, name: &str, store: &str) -> Machine {
        let (machine, host) = (self.world.machine(name), self.url.trim_start_matches("http://"));
        let bin = machine.home.join("bin");
        fs::create_dir(&bin).unwrap();
        for program in ["bash", "git", "leftoff", "sh"] {
            symlink(machine.sh(&format!("command -v {program}")), bin.join(program)).unwrap();
        }
        let variables = [
            ("PATH", bin.to_str().unwrap()),
            ("LEFTOFF_STORE", store),
            ("CLOUD", &self.url),
            // So that a fault cannot send a request to a real cloud.
            ("HTTPS_PROXY", &self.url),
            ("AWS_EC2_METADATA_DISABLED", "true"),
            ("AWS_EC2_METADATA_SERVICE_ENDPOINT", &self.url),
            ("GOOGLE_BASE_URL", &self.url),
            ("GCE_METADATA_HOST", host),
            ("GCE_METADATA_IP", host),
            ("IDENTITY_ENDPOINT", &self.url),
        ];
        variables.iter().fold(machine, |machine, (name, value)| machine.with(name, value))
    }

    /// Every request of a listing has all of `marks`.
    #[track_caller]
    fn sees(&self, machine: &Machine, variables: &str, marks: &[&str]) {
        self.seen.lock().unwrap().clear();
        machine.sh(&format!("{variables} leftoff list"));
        let seen = self.seen.lock().unwrap().clone();
        let is_marked = |line: &String| marks.iter().all(|mark| line.contains(mark));
        assert!(!seen.is_empty() && seen.iter().all(is_marked), "{marks:?} in {seen:#?}");
    }
}

/// Writes a file under the home folder.
fn put(machine: &Machine, path: &str, text: &str) {
    let path = machine.home.join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, text).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

/// A program that notes its arguments in `~/calls`. A shell writes it, since a file that this
/// process has open for writing cannot be run.
fn program(machine: &Machine, name: &str, script: &str) {
    put(machine, "draft", &format!("#!/bin/sh\necho \"$*\" >> ~/calls\n{script}\n"));
    machine.sh(&format!("command -p cp ~/draft ~/bin/{name}"));
}

fn calls(machine: &Machine) -> String {
    let calls = fs::read_to_string(machine.home.join("calls")).unwrap();
    fs::remove_file(machine.home.join("calls")).unwrap();
    calls
}

fn with_profiles(cloud: &Cloud) -> Machine {
    let machine = cloud.machine("aws", "s3://bucket");
    let config = format!(
        "[default]\r\nregion = eu-north-1\r\nendpoint_url = {0}/default\r\n\
        [profile work]\nregion=ap-south-1\nservices = mine\nendpoint_url = {0}/other\n\
        [services mine]\nsts =\n  endpoint_url = {0}/sts\ns3 =\n  endpoint_url = {0}/work\n\
        [profile \"a process\"]\ncredential_process = helper 'two words'\nendpoint_url = {0}\n\
        [profile role]\nrole_arn = arn:aws:iam::123456789012:role/agent\nsource_profile = work\n\
        region = us-east-1\nendpoint_url = {0}\n\
        [profile sso]\nsso_session = team\nsso_account_id = 123456789012\nsso_role_name = Agent\n\
        endpoint_url = {0}\n[sso-session team]\nsso_start_url = {0}/start\nsso_region = us-east-1\n",
        cloud.url
    );
    put(&machine, ".aws/config", &config);
    let keys = |id| format!("aws_access_key_id = {id}\naws_secret_access_key = hidden\n");
    let credentials = format!(
        "[default]\n{}[work]\n{}aws_session_token = brief\n",
        keys("DEFAULT"),
        keys("WORK")
    );
    put(&machine, ".aws/credentials", &credentials);
    machine
}

#[test]
fn aws_profiles_give_keys_region_and_endpoint_and_variables_win() {
    let cloud = Cloud::new();
    let machine = with_profiles(&cloud);
    cloud.sees(&machine, "", &["/default/bucket", "=DEFAULT/", "/eu-north-1/"]);
    cloud.sees(&machine, "AWS_PROFILE=work", &["/work/bucket", "=WORK/", "/ap-south-1/", " brief"]);
    let variables = "AWS_ACCESS_KEY_ID=ENV AWS_SECRET_ACCESS_KEY=s AWS_ENDPOINT_URL=$CLOUD/env";
    let marks = ["/env/bucket", "=ENV/", "/us-west-2/"];
    cloud.sees(&machine, &format!("{variables} AWS_PROFILE=work AWS_REGION=us-west-2"), &marks);
    cloud.sees(&machine, &format!("{variables} AWS_PROFILE=gone"), &["=ENV/", "/us-east-1/"]);
    machine.exits(1, "AWS_PROFILE=gone leftoff list").says("no profile \"gone\"");

    put(&machine, "keys", "[default]\naws_access_key_id = MOVED\naws_secret_access_key = s");
    cloud.sees(&machine, "AWS_SHARED_CREDENTIALS_FILE='~/keys'", &["=MOVED/", "/eu-north-1/"]);
}

#[test]
fn a_credential_process_is_run_once_and_what_it_prints_is_never_shown() {
    let cloud = Cloud::new();
    let machine = with_profiles(&cloud).with("AWS_PROFILE", "a process");
    machine.exits(1, "leftoff list").says("`helper` cannot be started");
    program(&machine, "helper", &format!("echo '{}'", keys("PROCESS")));
    cloud.sees(&machine, "", &["=PROCESS/"]);
    assert_eq!(calls(&machine), "two words\n");
    for script in ["echo hidden; echo hidden >&2; exit 3", r#"echo '{"AccessKeyId": ["hidden"]}'"#]
    {
        program(&machine, "helper", script);
        let ran = machine.exits(1, "leftoff list --json");
        assert!(!ran.says("`helper`").stderr.contains("hidden"), "{}", ran.stderr);
        assert_eq!(ran.json()["kind"], "store_refused");
    }
}

#[test]
fn roles_and_sso_go_through_aws() {
    let cloud = Cloud::new();
    let machine = with_profiles(&cloud);
    machine.exits(1, "AWS_PROFILE=sso leftoff list").says("needs the `aws` program");
    program(&machine, "aws", &format!("echo '{}'", keys("EXPORTED")));
    for profile in ["role", "sso"] {
        cloud.sees(&machine, &format!("AWS_PROFILE={profile}"), &["=EXPORTED/"]);
        let wanted = format!("configure export-credentials --format=process --profile={profile}\n");
        assert_eq!(calls(&machine), wanted);
    }
}

#[test]
#[ignore = "needs scripts/peers.sh"]
fn the_real_aws_peer_assumes_a_role_and_signs_in_with_sso() {
    let cloud = Cloud::new();
    let machine = with_profiles(&cloud).with("AWS_ENDPOINT_URL", &cloud.url);
    symlink(peer("AWS"), machine.home.join("bin/aws")).unwrap();
    cloud.sees(&machine, "AWS_PROFILE=role", &["=ROLE/"]);
    machine.exits(1, "AWS_PROFILE=sso leftoff list").says("SSO").says("aws s3 ls --profile sso");
    // What `aws sso login` leaves, under the SHA-1 of the session's name.
    let name = ring::digest::digest(&ring::digest::SHA1_FOR_LEGACY_USE_ONLY, b"team");
    let name: String = name.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    let token = json!({"accessToken": "signed-in", "expiresAt": FAR_OFF});
    put(&machine, &format!(".aws/sso/cache/{name}.json"), &token.to_string());
    cloud.sees(&machine, "AWS_PROFILE=sso", &["=SSO/"]);
}

#[test]
fn a_container_or_an_instance_has_keys_from_its_platform() {
    let cloud = Cloud::new();
    let machine = cloud.machine("pod", "s3://bucket").with("AWS_ENDPOINT_URL", &cloud.url);
    machine.exits(1, "leftoff list").says("no credentials");
    cloud.sees(&machine, "AWS_EC2_METADATA_DISABLED=", &["=INSTANCE/"]);
    let machine = machine.with("AWS_CONTAINER_CREDENTIALS_FULL_URI", format!("{}/pod", cloud.url));
    put(&machine, "token", "pod");
    cloud.sees(&machine, "AWS_CONTAINER_AUTHORIZATION_TOKEN=pod", &["=CONTAINER/", " t"]);
    cloud.sees(&machine, "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE=~/token", &["=CONTAINER/"]);
    assert_eq!(
        machine.exits(1, "leftoff restore --json").says("404").json()["kind"],
        "store_refused"
    );
    // An address of this machine that does not count as loopback.
    let plain = cloud.url.replace("127.0.0.1", "[::ffff:127.0.0.1]");
    let machine = machine.with("AWS_CONTAINER_CREDENTIALS_FULL_URI", plain);
    machine.exits(1, "leftoff list").says("must be https://");
}

#[test]
fn a_bucket_in_another_region_is_followed() {
    let moved = (StatusCode::MOVED_PERMANENTLY, [("x-amz-bucket-region", "eu-west-2")], "");
    let malformed = (StatusCode::BAD_REQUEST, [("server", "s3")], "<Region>eu-west-2</Region>");
    for refusal in [moved, malformed] {
        let cloud = Cloud::answering(move |_, line| {
            (!line.contains("/eu-west-2/")).then(|| refusal.into_response())
        });
        with_profiles(&cloud).sh("leftoff list");
        assert!(cloud.seen.lock().unwrap().last().unwrap().contains("/eu-west-2/s3/"));
    }
}

#[test]
#[ignore = "needs scripts/peers.sh"]
fn a_peer_accepts_what_was_signed_again_for_its_region() {
    let world = World::stored_in("s3");
    let (source, target) = world.pair();
    source.sh("echo work >> a.txt");
    hand_off(&source.with("AWS_REGION", "eu-west-2"), &target.with("AWS_REGION", "ap-south-1"));
}

#[test]
fn google_signs_in_with_default_credentials_then_gcloud_then_the_instance() {
    let cloud = Cloud::new();
    let machine = cloud.machine("google", "gs://bucket");
    put(&machine, ".config/gcloud/active_config", "work\n");
    put(
        &machine,
        ".config/gcloud/configurations/config_work",
        "[core]\naccount = me@example.com\n",
    );
    cloud.sees(&machine, "", &["Bearer instance"]);
    cloud.sees(&machine, "CLOUDSDK_AUTH_ACCESS_TOKEN=given", &["Bearer given"]);
    put(&machine, "external.json", r#"{"type": "external_account"}"#);
    let external = "GOOGLE_APPLICATION_CREDENTIALS=~/external.json";
    machine.exits(1, &format!("{external} leftoff list")).says("needs the `gcloud` program");

    program(&machine, "gcloud", "echo \"token-of-$2\"");
    cloud.sees(&machine, "", &["Bearer token-of-print-access-token"]);
    assert_eq!(calls(&machine).lines().count(), 1);
    cloud.sees(&machine, "CLOUDSDK_ACTIVE_CONFIG_NAME=other", &["Bearer instance"]);
    cloud.sees(&machine, external, &["Bearer token-of-application-default"]);
    let usual = ".config/gcloud/application_default_credentials.json";
    put(&machine, usual, r#"{"type": "impersonated_service_account"}"#);
    cloud.sees(&machine, "", &["Bearer token-of-application-default"]);
    let impersonate = "CLOUDSDK_AUTH_IMPERSONATE_SERVICE_ACCOUNT=agent@example.com";
    cloud.sees(&machine, impersonate, &["Bearer token-of-print-access-token"]);
    cloud.sees(&machine, "GOOGLE_BEARER_TOKEN=own", &["Bearer own"]);

    program(&machine, "gcloud", "echo 'Reauthentication failed' >&2; exit 1");
    machine.exits(1, "leftoff list").says("Reauthentication").says("application-default login");
}

#[test]
fn plain_http_off_loopback_must_be_asked_for() {
    let cloud = Cloud::new();
    let plain = cloud.url.replace("127.0.0.1", "[::ffff:127.0.0.1]");
    let key = |url: &str| {
        json!({"gcs_base_url": url, "disable_oauth": true, "client_email": "", "private_key": "",
            "private_key_id": ""})
    };
    let google = cloud.machine("google", "gs://bucket").without("GOOGLE_BASE_URL");
    let azure = cloud.machine("azure", "az://container");
    let connection = format!("AccountName=a;AccountKey=a2V5;BlobEndpoint={plain}");
    for (machine, provider) in [
        (google.with("GOOGLE_BASE_URL", &plain).with("GOOGLE_BEARER_TOKEN", "t"), "GOOGLE"),
        (google.with("GOOGLE_SERVICE_ACCOUNT_KEY", key(&plain).to_string()), "GOOGLE"),
        (azure.with("AZURE_STORAGE_CONNECTION_STRING", connection), "AZURE"),
    ] {
        cloud.seen.lock().unwrap().clear();
        machine.exits(1, "leftoff list").says(&format!("{provider}_ALLOW_HTTP=true"));
        assert!(cloud.seen.lock().unwrap().is_empty());
        let allowed = machine.feed(&format!("{provider}_ALLOW_HTTP=true leftoff list"), b"");
        // Without IPv6 the address leads nowhere.
        assert!(allowed.code == 0 || allowed.stderr.contains("cannot reach"), "{}", allowed.stderr);
    }
    cloud.sees(&google.with("GOOGLE_SERVICE_ACCOUNT_KEY", key(&cloud.url).to_string()), "", &[]);
}

#[test]
fn azure_takes_the_variables_the_config_file_and_the_login_of_az() {
    let cloud = Cloud::new();
    let machine = cloud.machine("azure", "az://container");
    machine.exits(1, "leftoff list").says("set AZURE_STORAGE_ACCOUNT");
    let string =
        |rest| format!("AZURE_STORAGE_CONNECTION_STRING=\"BlobEndpoint=$CLOUD/s;{rest};\"");
    let with_key = string("accountname=string; AccountKey=a2V5eQ==");
    cloud.sees(&machine, &with_key, &["/s/container", "SharedKey string:"]);
    cloud.sees(&machine, &string("SharedAccessSignature=sv=1&sig=a%3D"), &["&sig=a%3D"]);
    let ran = machine.exits(1, "AZURE_STORAGE_CONNECTION_STRING=AccountKey=hidden leftoff list");
    assert!(!ran.says("AccountName").stderr.contains("hidden"));

    let machine = machine.with("AZURE_STORAGE_ENDPOINT", &cloud.url);
    let own = "AZURE_STORAGE_ACCOUNT_NAME=own AZURE_STORAGE_TOKEN=own";
    cloud.sees(&machine, &format!("{with_key} {own}"), &["Bearer own"]);
    put(&machine, ".azure/config", "[storage]\naccount = stored\nkey = a2V5\n");
    cloud.sees(&machine, "", &["SharedKey stored:"]);
    cloud.sees(
        &machine,
        "AZURE_STORAGE_ACCOUNT=named AZURE_STORAGE_KEY=a2V5",
        &["SharedKey named:"],
    );

    put(&machine, ".azure/azureProfile.json", "\u{feff}{\"subscriptions\": [{}]}");
    program(&machine, "az", r#"echo '{"accessToken": "login", "expires_on": 4000000000}'"#);
    cloud.sees(&machine, "AZURE_STORAGE_ACCOUNT=another", &["Bearer login"]);
    let wanted = "account get-access-token --resource=https://storage.azure.com --output=json\n";
    assert_eq!(calls(&machine), wanted);
    cloud.sees(&machine, "AZURE_STORAGE_AUTH_MODE=login", &["Bearer login"]);
    cloud.sees(&machine, "", &["SharedKey stored:"]);
}

#[test]
fn a_refusal_inside_a_batch_of_azure_counts_as_any_other() {
    for (first, batches) in [("202 Accepted", 1), ("503 Busy", 2), ("403 Refused", 1)] {
        let is_first = AtomicBool::new(true);
        let cloud = Cloud::answering(move |method, line| match *method {
            Method::PUT => Some((StatusCode::CREATED, [("etag", "1")]).into_response()),
            Method::POST => {
                let status = if is_first.swap(false, SeqCst) { first } else { "202 Accepted" };
                let body = format!(
                    "--b\r\nContent-Type: application/http\r\nContent-ID: 0\r\n\r\n\
                    HTTP/1.1 {status}\r\nx-ms-version: 1\r\n\r\n\r\n--b--\r\n"
                );
                let kind = [("content-type", "multipart/mixed; boundary=b")];
                Some((StatusCode::ACCEPTED, kind, body).into_response())
            }
            _ => (!line.contains("comp=list")).then(|| StatusCode::NOT_FOUND.into_response()),
        });
        let connection = format!("AccountName=a;AccountKey=a2V5;BlobEndpoint={}", cloud.url);
        let variables = [("AZURE_STORAGE_CONNECTION_STRING".into(), connection)];
        let sink = BucketConfig { url: "az://container".into() }.build_with(variables).unwrap();
        // An upload that is given up deletes its lease, and nothing else.
        let give_up = async { sink.open(&task(), soon()).await.unwrap().abort().await };
        cloud.world.served.runtime.block_on(give_up);
        let seen = cloud.seen.lock().unwrap();
        assert_eq!(
            seen.iter().filter(|line| line.contains("comp=batch")).count(),
            batches,
            "{first}"
        );
    }
}

#[test]
fn oz_takes_its_workload_token_from_a_file_or_a_command() {
    let world = World::stored_in("oz");
    let machine = world.clone("source").with("WARP_WORKLOAD_TOKEN", "stale");
    put(&machine, "token", &format!("{TOKEN}\n"));
    machine.sh("echo 1 >> a.txt; WARP_WORKLOAD_TOKEN_FILE=~/token leftoff snapshot");
    let with = |line: &str| machine.with("WARP_WORKLOAD_TOKEN_COMMAND", line);
    with("echo >> ~/calls; cat ~/token").sh("echo 2 >> a.txt; leftoff snapshot");
    assert!(calls(&machine).len() < 3, "it was run for each request");
    let ran = with("cat ~/token >&2; false").exits(1, "leftoff list");
    assert!(!ran.says("WARP_WORKLOAD_TOKEN_COMMAND failed").stderr.contains(TOKEN));
    machine
        .exits(1, "WARP_WORKLOAD_TOKEN_FILE=~/gone leftoff list")
        .says("cannot use the token in");
}
