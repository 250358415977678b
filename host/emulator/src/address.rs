//! Link addresses and token audiences, which come as bare paths or as URIs, in any case.

/// A place in the namespace, in lower case and without scheme or port.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Address {
    pub host: String,
    pub segments: Vec<String>,
}

impl Address {
    /// Reads a link address, where only a URI has a host.
    pub fn of_link(text: &str) -> Self {
        if text.contains("://") { Self::of_resource(text) } else { Self::new("", text) }
    }

    /// Reads a token's resource or audience, which begins with a host even without a scheme.
    pub fn of_resource(text: &str) -> Self {
        let rest = text.split_once("://").map_or(text, |(_, rest)| rest);
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        Self::new(authority.split_once(':').map_or(authority, |(host, _)| host), path)
    }

    fn new(host: &str, path: &str) -> Self {
        let segments = path.split('/').filter(|segment| !segment.is_empty()).map(str::to_lowercase).collect();
        Self { host: host.to_lowercase(), segments }
    }

    /// Whether `other` is this path or lies under it.
    pub fn covers(&self, other: &Self) -> bool {
        other.segments.starts_with(&self.segments)
    }

    pub fn parts(&self) -> Vec<&str> {
        self.segments.iter().map(String::as_str).collect()
    }

    pub fn path(&self) -> String {
        self.segments.join("/")
    }
}
