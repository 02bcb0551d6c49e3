//! An issuer for `presigned+http://127.0.0.1:8080` that signs URLs for an S3 bucket.
//!
//! Run it with `AWS_BUCKET`, the usual `AWS_*` credentials and `ISSUER_TOKEN` set. One token opens
//! every task here; a real issuer would check that the token's owner may use the task.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Json, Path as Route, State};
use axum::http::{HeaderMap, Method, StatusCode};
use futures::future::try_join_all;
use leftoff_sink_object_store::object_store::{
    self, ObjectStore, ObjectStoreExt, aws, signer::Signer,
};
use serde_json::{Value, json};

const LIFE: Duration = Duration::from_secs(15 * 60);

/// The issuer's routes, for the objects under `prefix`.
pub fn router(bucket: aws::AmazonS3, token: &str, prefix: &str) -> axum::Router {
    let state = Arc::new((bucket, format!("Bearer {token}"), prefix.to_owned()));
    axum::Router::new().route("/{call}", axum::routing::post(handle)).with_state(state)
}

async fn handle(
    State(state): State<Arc<(aws::AmazonS3, String, String)>>,
    Route(call): Route<String>,
    headers: HeaderMap,
    Json(ask): Json<Value>,
) -> Result<Json<Value>, StatusCode> {
    // Comparing hashes keeps the time taken from telling how much of a guess was right.
    let given = headers.get("authorization").map(|value| leftoff_core::Hash::of(value.as_bytes()));
    if given != Some(leftoff_core::Hash::of(state.1.as_bytes())) {
        return Err(StatusCode::UNAUTHORIZED);
    }
    match answer(&state.0, &state.2, &call, &ask).await {
        Ok(answer) => answer.map(Json).ok_or(StatusCode::NOT_FOUND),
        Err(object_store::Error::NotFound { .. }) => Err(StatusCode::CONFLICT),
        Err(_) => Err(StatusCode::BAD_GATEWAY),
    }
}

async fn answer(
    bucket: &aws::AmazonS3,
    prefix: &str,
    call: &str,
    ask: &Value,
) -> object_store::Result<Option<Value>> {
    // `from_iter` escapes each segment, so no name leaves its task.
    let path = |folder: &str, name: &Value| {
        let [task, name] = [&ask["task"], name].map(|part| part.as_str().unwrap_or_default());
        object_store::path::Path::from_iter([prefix, task, folder, name])
    };
    let each = |key: &str| ask[key].as_array().into_iter().flatten();
    let sign =
        async |method, name: &Value| bucket.signed_url(method, &path("objects", name), LIFE).await;
    Ok(Some(match call {
        "list" => {
            let folder = path(if ask["all"] == true { "committed" } else { "heads" }, &Value::Null);
            let mut documents = Vec::new();
            for marker in bucket.list_with_delimiter(Some(&folder)).await?.objects {
                let (name, at) = (json!(marker.location.filename()), marker.last_modified);
                let url = sign(Method::GET, &name).await?;
                documents.push(json!({ "name": name, "url": url.as_str(), "stored_at": at }));
            }
            json!({ "documents": documents, "limits": { "batch": 100 } })
        }
        "uploads" => {
            let target =
                async |object: &Value| match bucket.head(&path("objects", &object["name"])).await {
                    Ok(held) if held.size == object["size"] => Ok(Value::Null),
                    _ => sign(Method::PUT, &object["name"])
                        .await
                        .map(|url| json!({ "url": url.as_str(), "method": "PUT" })),
                };
            json!({ "targets": try_join_all(each("objects").map(target).collect::<Vec<_>>()).await? })
        }
        "downloads" => {
            let mut urls = Vec::new();
            for name in each("names") {
                urls.push(sign(Method::GET, name).await?.to_string());
            }
            json!({ "urls": urls })
        }
        "commit" => {
            let needed: Vec<_> = each("objects")
                .chain([&ask["document"]])
                .map(|name| path("objects", name))
                .collect();
            try_join_all(needed.iter().map(|path| bucket.head(path)).collect::<Vec<_>>()).await?;
            bucket.put(&path("committed", &ask["document"]), "".into()).await?;
            if ask["head"] == true {
                bucket.put(&path("heads", &ask["document"]), "".into()).await?;
            }
            for old in each("replaces") {
                bucket.delete(&path("heads", old)).await?;
            }
            json!({})
        }
        _ => return Ok(None),
    }))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    #[allow(deprecated, reason = "ring is the provider that leftoff builds with")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let router = router(
        aws::AmazonS3Builder::from_env().build()?,
        &std::env::var("ISSUER_TOKEN")?,
        "leftoff",
    );
    let address = std::env::var("ISSUER_ADDRESS").unwrap_or("127.0.0.1:8080".into());
    Ok(axum::serve(tokio::net::TcpListener::bind(address).await?, router).await?)
}
