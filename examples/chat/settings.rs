//! Where the API is, from the environment.

use http::{HeaderValue, Uri};

const PATH: &str = "/chat/completions";

pub struct Settings {
    pub endpoint: Uri,
    pub model: String,
    pub authorization: HeaderValue,
}

impl Settings {
    /// `None` if no URL is set.
    pub fn from_environment() -> Result<Option<Self>, String> {
        let Some(url) = variable("LLM_BASE_URL") else {
            return Ok(None);
        };
        let key = variable("LLM_API_KEY")
            .ok_or("LLM_API_KEY is not set. Set it to your key, or to `none` if none is needed.")?;
        if is_placeholder(&key) {
            return Err(
                "LLM_API_KEY holds a placeholder. Replace it with the key from your provider."
                    .into(),
            );
        }
        let model =
            variable("LLM_MODEL").ok_or("LLM_MODEL is not set. Set it to the name of a model.")?;
        Self::new(&url, &model, &key).map(Some)
    }

    pub fn new(url: &str, model: &str, key: &str) -> Result<Self, String> {
        let base = url.trim_end_matches('/').trim_end_matches(PATH);
        let endpoint = format!("{base}{PATH}").parse::<Uri>().ok();
        let endpoint = endpoint
            .filter(|endpoint| matches!(endpoint.scheme_str(), Some("http" | "https")))
            .ok_or("LLM_BASE_URL must be a URL such as https://api.openai.com/v1.")?;
        let mut authorization =
            HeaderValue::try_from(format!("Bearer {}", key.trim_start_matches("Bearer ")))
                .map_err(
                    |_| "LLM_API_KEY has a character that no key has, such as a line break.",
                )?;
        authorization.set_sensitive(true);
        Ok(Self {
            endpoint,
            model: model.into(),
            authorization,
        })
    }
}

/// Values copied from a `.env` file often keep their quotes and line end.
fn variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?;
    Some(value.trim().trim_matches(['"', '\'']).to_owned()).filter(|value| !value.is_empty())
}

fn is_placeholder(key: &str) -> bool {
    let key = key.to_lowercase().replace(['_', ' '], "-");
    let marks = [
        "...",
        "…",
        "<",
        "$",
        "xxxxxx",
        "your-",
        "-here",
        "changeme",
        "change-me",
        "replace-me",
        "placeholder",
    ];
    marks.iter().any(|mark| key.contains(mark))
        || ["sk-", "sk-xxx", "xxx", "todo", "api-key"].contains(&key.as_str())
}
