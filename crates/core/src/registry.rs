use crate::{EditHook, SinkConfig, SinkError, SnapshotSource};

/// Registers a hook: `inventory::submit!(HookPlugin(&MyHook));`.
pub struct HookPlugin(pub &'static dyn EditHook);

/// Registers a source: `inventory::submit!(SourcePlugin(&MySource));`.
pub struct SourcePlugin(pub &'static dyn SnapshotSource);

/// Registers a sink, and the store addresses that lead to it.
pub struct SinkPlugin {
    /// The `type` tag of its [`SinkConfig`].
    pub name: &'static str,
    /// The URL schemes that it takes. An address without a scheme counts as `file`. One that ends
    /// in `+` takes every address that starts so.
    pub schemes: &'static [&'static str],
    /// Turns such an address into settings.
    pub configure: fn(&str) -> Result<Box<dyn SinkConfig>, SinkError>,
}

inventory::collect!(HookPlugin);
inventory::collect!(SourcePlugin);
inventory::collect!(SinkPlugin);

/// Why a plugin cannot be had.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RegistryError {
    /// No linked plugin answers to the name.
    #[error("there is no {what} {name:?}; there are: {}", known.join(", "))]
    Unknown {
        /// What was looked for.
        what: &'static str,
        /// The name asked for.
        name: String,
        /// The names that exist.
        known: Vec<&'static str>,
    },
    /// Two linked plugins claim one name.
    #[error("two plugins claim the {0} {1:?}")]
    Repeated(&'static str, &'static str),
    /// The sink refused the address.
    #[error(transparent)]
    Address(#[from] SinkError),
}

/// The plugins linked into this program. Link order is unspecified, so every list is sorted.
pub struct Registry;

impl Registry {
    /// The hooks, by name.
    pub fn hooks() -> Result<Vec<&'static dyn EditHook>, RegistryError> {
        let hooks = inventory::iter::<HookPlugin>().map(|plugin| (plugin.0.name(), plugin.0));
        Ok(by_name("harness", hooks)?.into_iter().map(|(_, hook)| hook).collect())
    }

    /// The hook for one harness.
    pub fn hook(name: &str) -> Result<&'static dyn EditHook, RegistryError> {
        find(
            "harness",
            name,
            inventory::iter::<HookPlugin>().map(|plugin| (plugin.0.name(), plugin.0)),
        )
    }

    /// The sources, by rank and then by kind.
    pub fn sources() -> Result<Vec<&'static dyn SnapshotSource>, RegistryError> {
        let sources = inventory::iter::<SourcePlugin>().map(|plugin| (plugin.0.kind(), plugin.0));
        let mut sources: Vec<_> =
            by_name("declaration kind", sources)?.into_iter().map(|(_, source)| source).collect();
        sources.sort_by_key(|source| source.rank());
        Ok(sources)
    }

    /// The source for one kind of declaration.
    pub fn source(kind: &str) -> Result<&'static dyn SnapshotSource, RegistryError> {
        let sources = Self::sources()?.into_iter().map(|source| (source.kind(), source));
        find("declaration kind", kind, sources)
    }

    /// The sinks, by name.
    pub fn sinks() -> Result<Vec<&'static SinkPlugin>, RegistryError> {
        let sinks = inventory::iter::<SinkPlugin>().map(|plugin| (plugin.name, plugin));
        Ok(by_name("store type", sinks)?.into_iter().map(|(_, sink)| sink).collect())
    }

    /// The scheme of a store's address, unless it is a folder's path.
    pub fn scheme(address: &str) -> Option<&str> {
        let mut known = inventory::iter::<SinkPlugin>().flat_map(|plugin| plugin.schemes).copied();
        known
            .find(|scheme| scheme.ends_with('+') && address.starts_with(scheme))
            .or_else(|| Some(address.split_once("://")?.0))
    }

    /// The settings for a store's address: a folder, or a URL with a registered scheme.
    pub fn sink_config(address: &str) -> Result<Box<dyn SinkConfig>, RegistryError> {
        let scheme = Self::scheme(address).unwrap_or("file");
        let schemes = inventory::iter::<SinkPlugin>()
            .flat_map(|plugin| plugin.schemes.iter().map(move |&scheme| (scheme, plugin)));
        Ok((find("store scheme", scheme, schemes)?.configure)(address)?)
    }
}

fn by_name<T>(
    what: &'static str,
    plugins: impl Iterator<Item = (&'static str, T)>,
) -> Result<Vec<(&'static str, T)>, RegistryError> {
    let mut plugins: Vec<_> = plugins.collect();
    plugins.sort_by_key(|(name, _)| *name);
    match plugins.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        Some(pair) => Err(RegistryError::Repeated(what, pair[0].0)),
        None => Ok(plugins),
    }
}

fn find<T: Copy>(
    what: &'static str,
    name: &str,
    plugins: impl Iterator<Item = (&'static str, T)>,
) -> Result<T, RegistryError> {
    let plugins = by_name(what, plugins)?;
    plugins.iter().find(|(known, _)| *known == name).map(|(_, plugin)| *plugin).ok_or_else(|| {
        RegistryError::Unknown {
            what,
            name: name.to_owned(),
            known: plugins.iter().map(|(known, _)| *known).collect(),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_name_is_an_error_and_an_unknown_one_lists_the_rest() {
        let repeated = find("harness", "a", [("b", 1), ("a", 2), ("b", 3)].into_iter());
        assert!(matches!(repeated, Err(RegistryError::Repeated(_, "b"))));
        let unknown = find("harness", "c", [("b", 1), ("a", 2)].into_iter()).unwrap_err();
        assert_eq!(unknown.to_string(), r#"there is no harness "c"; there are: a, b"#);
    }
}
