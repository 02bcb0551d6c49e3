//! Credentials that are fetched when first needed, and again before they expire.

use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use leftoff_core::{SinkError, async_trait, token};
use object_store::CredentialProvider;

use super::connector::carrying;
use super::variables::Variables;

/// One way to get a credential, and the time when it expires.
#[async_trait]
pub(super) trait SignIn: Send + Sync + 'static {
    type Credential: Send + Sync;

    async fn fetch(&self) -> Result<(Self::Credential, Timestamp), SinkError>;
}

pub(super) struct Renewing<S: SignIn>(S, token::Cache<Arc<S::Credential>>);

impl<S: SignIn> Renewing<S> {
    pub(super) fn new(sign_in: S) -> Arc<Self> {
        Arc::new(Self(sign_in, token::Cache::default()))
    }
}

impl<S: SignIn> fmt::Debug for Renewing<S> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Renewing")
    }
}

#[async_trait]
impl<S: SignIn> CredentialProvider for Renewing<S> {
    type Credential = S::Credential;

    async fn get_credential(&self) -> object_store::Result<Arc<S::Credential>> {
        let renew = async { self.0.fetch().await.map(|(fresh, expiry)| (fresh.into(), expiry)) };
        self.1.get(renew).await.map_err(|error| object_store::Error::Generic {
            store: "sign-in",
            source: carrying(error).into(),
        })
    }
}

/// Asks a vendor's program for a credential. `mend` is what to try if it has none.
pub(super) async fn ask(
    variables: &Variables,
    program: &str,
    args: &[&str],
    mend: &str,
) -> Result<Vec<u8>, SinkError> {
    if !variables.has_program(program) {
        let message = format!("this sign-in needs the `{program}` program; put it on the PATH");
        return Err(SinkError::permanent(message));
    }
    token::printed_by(variables.command(program, args)).await.map_err(|failed| {
        let token::Failed { cause, complaint } = failed;
        SinkError::permanent(format!("cannot sign in, as `{program}` {cause}: {complaint}; {mend}"))
    })
}

/// What was printed is not repeated, as it may hold a key.
pub(super) fn not_understood(who: &str) -> SinkError {
    SinkError::permanent(format!("cannot sign in, as {who} did not answer with a credential"))
}
