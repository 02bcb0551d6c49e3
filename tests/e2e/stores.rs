//! Each kind of store, on loopback, behind a link that counts traffic and can be slow.

#[path = "stores/git.rs"]
pub(crate) mod git;
#[path = "../../crates/sink-presigned/examples/issuer.rs"]
#[allow(dead_code, unreachable_pub, reason = "the example has a main of its own")]
pub(crate) mod issuer;
#[path = "../../crates/sink-oz/tests/oz/server.rs"]
pub(crate) mod server;

use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use leftoff_core::SnapshotId;
use leftoff_sink_object_store::object_store::aws::{AmazonS3, AmazonS3Builder};
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use server::{KEY, Oz, RUN, TOKEN, serve};
use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio_rustls::TlsAcceptor;

/// The kinds that need `scripts/peers.sh`. The others are `folder`, `oz`, `git` and `git_http`.
pub(crate) const PEERS: [&str; 4] = ["s3", "gs", "az", "presigned"];

/// A bare repository `root/store`, and a key for it.
fn git_store(root: &Path) -> (&'static str, String) {
    let mut init = Command::new("git");
    init.args(["init", "-q", "--bare", "--template="]).arg(root.join("store"));
    assert!(init.status().unwrap().success());
    let settings = "[core]\nfsync = none\n[receive]\nautogc = false\nfsckObjects = true\n";
    let config = root.join("store/config");
    std::fs::write(&config, std::fs::read_to_string(&config).unwrap() + settings).unwrap();
    new_key()
}

pub(crate) fn new_key() -> (&'static str, String) {
    ("LEFTOFF_KEY", leftoff_encryption::Key::generate().unwrap().reveal())
}

pub(crate) struct Served {
    pub(crate) runtime: Runtime,
    /// What a machine needs to use the store.
    pub(crate) env: Vec<(&'static str, String)>,
    pub(crate) oz: Oz,
    pub(crate) link: Arc<Link>,
    /// Where its objects are in a peer's bucket.
    pub(crate) prefix: String,
}

#[derive(Default)]
pub(crate) struct Link {
    pub(crate) delay_ms: AtomicU64,
    /// The longest chain of requests in which each began after the one before was answered.
    pub(crate) round_trips: AtomicU64,
    pub(crate) bytes_down: AtomicU64,
    /// If set, the near end speaks TLS.
    tls: Option<TlsAcceptor>,
}

fn from_script(name: &str) -> String {
    std::env::var(name).expect("run this through scripts/peers.sh")
}

pub(crate) fn peer(name: &str) -> String {
    from_script(&format!("LEFTOFF_PEER_{name}"))
}

fn choose_crypto() {
    #[allow(deprecated, reason = "ring is the provider that leftoff builds with")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// Makes a self-signed certificate for 127.0.0.1, and writes it to `pem`.
pub(crate) fn acceptor(pem: &Path) -> TlsAcceptor {
    choose_crypto();
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    std::fs::write(pem, made.cert.pem()).unwrap();
    let config =
        ServerConfig::builder_with_provider(CryptoProvider::get_default().unwrap().clone());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = config.with_single_cert(vec![made.cert.der().clone()], made.signing_key.into());
    Arc::new(config.unwrap()).into()
}

/// A client that names MinIO by `endpoint`, but reaches it directly.
fn minio_as(endpoint: &str) -> AmazonS3 {
    choose_crypto();
    let builder = AmazonS3Builder::new().with_endpoint(endpoint).with_proxy_url(peer("S3"));
    let builder = builder.with_allow_http(true).with_bucket_name(peer("BUCKET"));
    builder
        .with_access_key_id(peer("S3_KEY"))
        .with_secret_access_key(peer("S3_SECRET"))
        .build()
        .unwrap()
}

pub(crate) fn minio() -> AmazonS3 {
    minio_as(&peer("S3"))
}

impl Served {
    /// With `+tls` after the kind, it has a new certificate, which is in `root/certificate.pem`.
    /// With `_keyed` after that, it is encrypted.
    pub(crate) fn start(kind: &str, root: &Path) -> Self {
        if let Some(kind) = kind.strip_suffix("_keyed") {
            let mut served = Self::start(kind, root);
            served.env.push(new_key());
            return served;
        }
        let (kind, tls) = match kind.strip_suffix("+tls") {
            Some(kind) => (kind, Some(acceptor(&root.join("certificate.pem")))),
            None => (kind, None),
        };
        let runtime = Runtime::new().unwrap();
        let (oz, link) = (Oz::default(), Arc::new(Link { tls, ..Link::default() }));
        let prefix = SnapshotId::first().to_string();
        let env = runtime.block_on(async {
            match kind {
                "folder" => Vec::new(),
                "git" => vec![
                    git_store(root),
                    ("LEFTOFF_STORE", format!("git+file://{}/store", root.display())),
                ],
                "git_http" => {
                    let url = link.to(&serve(git::http(root)).await).await;
                    let url = url.replace("://", "://me:sesame@");
                    vec![git_store(root), ("LEFTOFF_STORE", format!("git+{url}/store"))]
                }
                "git_ssh" => {
                    let (port, key, root) = (git::ssh(root), git_store(root), root.display());
                    let host = std::fs::read_to_string(format!("{root}/host.pub")).unwrap();
                    std::fs::write(format!("{root}/hosts"), format!("[127.0.0.1]:{port} {host}")).unwrap();
                    let ssh = format!(
                        "ssh -F none -i {root}/user -o IdentitiesOnly=yes -o UserKnownHostsFile={root}/hosts"
                    );
                    let store = format!("git+ssh://127.0.0.1:{port}{root}/store");
                    vec![key, ("GIT_SSH_COMMAND", ssh), ("LEFTOFF_STORE", store)]
                }
                "oz" => {
                    let api = link.to(&oz.serve().await).await;
                    let storage = oz.world().storage.clone();
                    oz.world().storage = link.to(&storage).await;
                    vec![
                        ("LEFTOFF_STORE", format!("oz+{api}")),
                        ("LEFTOFF_TASK", RUN.into()),
                        ("WARP_API_KEY", KEY.into()),
                        ("WARP_WORKLOAD_TOKEN", TOKEN.into()),
                    ]
                }
                "s3" => vec![
                    ("LEFTOFF_STORE", format!("s3://{}/{prefix}", peer("BUCKET"))),
                    ("AWS_ENDPOINT_URL", link.to(&peer("S3")).await),
                    ("AWS_EC2_METADATA_DISABLED", "true".into()),
                    ("AWS_ACCESS_KEY_ID", peer("S3_KEY")),
                    ("AWS_SECRET_ACCESS_KEY", peer("S3_SECRET")),
                ],
                "gs" => vec![
                    ("LEFTOFF_STORE", format!("gs://{}/{prefix}", peer("OPEN_BUCKET"))),
                    ("GOOGLE_BASE_URL", link.to(&peer("S3")).await),
                    ("GOOGLE_SERVICE_ACCOUNT_KEY", from_script("GOOGLE_SERVICE_ACCOUNT_KEY")),
                    ("GOOGLE_SKIP_SIGNATURE", "true".into()),
                ],
                "az" => vec![
                    ("LEFTOFF_STORE", format!("az://{}/{prefix}", peer("BUCKET"))),
                    ("AZURE_STORAGE_ENDPOINT", link.to(&peer("AZURE")).await),
                    ("AZURE_STORAGE_ACCOUNT_NAME", peer("AZURE_ACCOUNT")),
                    ("AZURE_STORAGE_ACCOUNT_KEY", peer("AZURE_KEY")),
                ],
                "presigned" => {
                    let bucket = minio_as(&link.to(&peer("S3")).await);
                    let issuer = serve(issuer::router(bucket, TOKEN, &prefix)).await;
                    std::fs::write(root.join("token"), TOKEN).unwrap();
                    vec![
                        ("LEFTOFF_STORE", format!("presigned+{}", link.to(&issuer).await)),
                        ("LEFTOFF_TOKEN_FILE", root.join("token").display().to_string()),
                    ]
                }
                _ => panic!("no store is called {kind}"),
            }
        });
        Self { runtime, env, oz, link, prefix }
    }
}

impl Link {
    /// The address that leads to `url` over this link.
    async fn to(self: &Arc<Self>, url: &str) -> String {
        let server = url.split('/').nth(2).unwrap().to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let near = url.replace(&server, &listener.local_addr().unwrap().to_string());
        let near = if self.tls.is_some() { near.replace("http:", "https:") } else { near };
        let link = self.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(link.clone().connect(client, server.clone()));
            }
        });
        near
    }

    async fn connect(self: Arc<Self>, client: TcpStream, server: String) -> io::Result<()> {
        let server = TcpStream::connect(server).await?;
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        match &self.tls {
            Some(tls) => self.carry(tls.accept(client).await?, server).await,
            None => self.carry(client, server).await,
        }
    }

    async fn carry(
        &self,
        mut client: impl AsyncRead + AsyncWrite + Unpin,
        mut server: TcpStream,
    ) -> io::Result<()> {
        let (mut up, mut down, mut unanswered) = (vec![0; 1 << 18], vec![0; 1 << 18], None);
        loop {
            tokio::select! {
                count = client.read(&mut up) => {
                    let count @ 1.. = count? else { return Ok(()) };
                    if unanswered.is_none() {
                        unanswered = Some(self.round_trips.load(SeqCst) + 1);
                        tokio::time::sleep(Duration::from_millis(self.delay_ms.load(SeqCst))).await;
                    }
                    server.write_all(&up[..count]).await?;
                }
                count = server.read(&mut down) => {
                    let count @ 1.. = count? else { return Ok(()) };
                    self.round_trips.fetch_max(unanswered.take().unwrap_or(0), SeqCst);
                    self.bytes_down.fetch_add(count as u64, SeqCst);
                    client.write_all(&down[..count]).await?;
                    client.flush().await?;
                }
            }
        }
    }
}
