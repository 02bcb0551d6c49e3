//! Real git servers on loopback.

use std::fs;
use std::io::Write;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};

/// `me:sesame`, which [`http`] wants.
pub(crate) const AUTHORIZATION: &str = "Basic bWU6c2VzYW1l";

/// `git http-backend` for the repositories in a folder.
pub(crate) fn http(root: &Path) -> Router {
    Router::new().fallback(backend).layer(DefaultBodyLimit::disable()).with_state(root.to_owned())
}

async fn backend(
    State(root): State<PathBuf>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    if Vec::from_iter(headers.get_all("authorization")) != [AUTHORIZATION] {
        return (StatusCode::UNAUTHORIZED, [("www-authenticate", "Basic")]).into_response();
    }
    let header = |name| headers.get(name).map_or("", |value| value.to_str().unwrap());
    let mut command = Command::new("git");
    command.arg("http-backend").env("GIT_PROJECT_ROOT", root).envs([
        ("GIT_HTTP_EXPORT_ALL", "1"),
        ("GIT_CONFIG_GLOBAL", "/dev/null"),
        ("REMOTE_USER", "me"),
        ("REQUEST_METHOD", method.as_str()),
        ("PATH_INFO", uri.path()),
        ("QUERY_STRING", uri.query().unwrap_or_default()),
        ("CONTENT_TYPE", header("content-type")),
        ("HTTP_CONTENT_ENCODING", header("content-encoding")),
        ("GIT_PROTOCOL", header("git-protocol")),
    ]);
    let run = move || {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut input = child.stdin.take().unwrap();
        std::thread::spawn(move || input.write_all(&body));
        child.wait_with_output().unwrap().stdout
    };
    let output = leftoff_core::blocking(run).await;
    let end = output.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap();
    let mut response = Response::builder();
    for (name, value) in
        str::from_utf8(&output[..end]).unwrap().lines().flat_map(|it| it.split_once(": "))
    {
        response = match name {
            "Status" => response.status(&value[..3]),
            _ => response.header(name, value),
        };
    }
    response.body(output[end + 4..].to_vec().into()).unwrap()
}

/// Starts OpenSSH's server for each connection, and gives its port. Its key is `root/host`, and it
/// lets the key `root/user` in. Like most, it speaks only the first version of git's protocol.
pub(crate) fn ssh(root: &Path) -> u16 {
    for name in ["host", "user"] {
        let mut keygen = Command::new("ssh-keygen");
        keygen.args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(root.join(name));
        assert!(keygen.status().unwrap().success());
    }
    if rustix::process::geteuid().is_root() {
        fs::create_dir_all("/run/sshd").unwrap();
    }
    let (config, root) = (root.join("sshd_config"), root.display());
    let settings = format!(
        "HostKey {root}/host\nAuthorizedKeysFile {root}/user.pub\nStrictModes no\nLogLevel QUIET\n"
    );
    fs::write(&config, settings).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten().map(OwnedFd::from) {
            let mut sshd = Command::new("/usr/sbin/sshd");
            sshd.args(["-i", "-f"]).arg(&config).stdin(socket.try_clone().unwrap()).stdout(socket);
            std::thread::spawn(move || sshd.status());
        }
    });
    port
}
