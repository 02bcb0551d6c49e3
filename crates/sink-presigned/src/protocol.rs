use std::path::PathBuf;

use leftoff_core::{Deadline, SinkError, Task, async_trait, retry};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use crate::{Api, Commit, Issuer, Listing, SignedUrl, Target, Wanted};

/// An issuer that speaks the protocol of `docs/store-layouts.md`.
#[derive(Debug)]
pub struct HttpIssuer {
    api: Api,
    token_file: Option<PathBuf>,
}

impl HttpIssuer {
    /// The issuer at `url`. The token is read anew for each request, so it can be rotated.
    pub fn new(url: &str, token_file: Option<PathBuf>) -> Result<Self, SinkError> {
        Ok(Self { api: Api::new(url)?, token_file })
    }

    async fn token(&self) -> Result<Option<String>, SinkError> {
        let Some(path) = &self.token_file else { return Ok(None) };
        leftoff_core::token::read(path).await.map(Some)
    }

    async fn call<T: DeserializeOwned>(
        &self,
        route: &str,
        task: &Task,
        mut body: Value,
        deadline: Deadline,
    ) -> Result<T, SinkError> {
        body["task"] = task.key().into();
        let attempt = || async {
            let token = self.token().await?;
            let request = self.api.request(&[route], Some(&body))?;
            token.iter().fold(request, |request, token| request.bearer(token)).json().await
        };
        retry(deadline, attempt).await
    }
}

#[async_trait]
impl Issuer for HttpIssuer {
    async fn list(&self, task: &Task, all: bool, by: Deadline) -> Result<Listing, SinkError> {
        self.call("list", task, json!({ "all": all }), by).await
    }

    async fn uploads(
        &self,
        task: &Task,
        upload: &str,
        objects: &[Wanted],
        by: Deadline,
    ) -> Result<Vec<Option<Target>>, SinkError> {
        #[derive(Deserialize)]
        struct Answer {
            targets: Vec<Option<Target>>,
        }
        let question = json!({ "upload": upload, "objects": objects });
        Ok(self.call::<Answer>("uploads", task, question, by).await?.targets)
    }

    async fn downloads(
        &self,
        task: &Task,
        names: &[String],
        by: Deadline,
    ) -> Result<Vec<SignedUrl>, SinkError> {
        #[derive(Deserialize)]
        struct Answer {
            urls: Vec<SignedUrl>,
        }
        Ok(self.call::<Answer>("downloads", task, json!({ "names": names }), by).await?.urls)
    }

    async fn commit(&self, task: &Task, commit: &Commit, by: Deadline) -> Result<(), SinkError> {
        self.call::<IgnoredAny>("commit", task, json!(commit), by).await.map(drop)
    }
}
