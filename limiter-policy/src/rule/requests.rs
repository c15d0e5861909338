//! What only a rule that counts HTTP requests has.

use crate::settings::of_rule as settings;
use http::{StatusCode, header::HeaderName};
use limiter_common::http::{HTTP2_OPENING, LONGEST_BODY, LONGEST_METHOD, LONGEST_PATH};

use super::{choices::Action, limit::Unit};
use crate::{
    error::ConfigError,
    settings::Setting,
    source::section::Section,
    text::quoted,
    values::{Parsed, whole_number},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Requests {
    /// In upper case. None is any.
    pub methods: Vec<String>,
    /// None is any.
    pub paths: Vec<String>,
    /// In lower case.
    pub header: Option<String>,
    pub status: StatusCode,
    pub body: String,
}

impl Requests {
    pub(crate) fn parse(
        section: &Section,
        unit: Unit,
        action: &Action,
        header: Option<String>,
    ) -> Result<Option<Self>, ConfigError> {
        let responds = *action == Action::Respond;
        let given =
            |pair: [&'static Setting; 2]| pair.into_iter().find(|setting| section.has(setting));
        if let Some(setting) =
            given([settings::HTTP_STATUS, settings::HTTP_BODY]).filter(|_| !responds)
        {
            return Err(section.error(setting, "this needs action = \"respond\""));
        }
        if unit != Unit::Requests {
            let misplaced = given([settings::METHOD, settings::PATH])
                .or(header.as_ref().map(|_| settings::KEY))
                .or(responds.then_some(settings::ACTION));
            return misplaced.map_or(Ok(None), |setting| {
                Err(section.error(setting, "this needs unit = \"requests\""))
            });
        }
        if header.is_some() && !section.has(settings::FROM) {
            return Err(section.error(
                settings::KEY,
                "anyone can write a header, so name the proxies to believe in from",
            ));
        }
        let narrowed = |setting, parse: fn(&str) -> Parsed<String>| {
            section.narrowing(setting).and_then(|_| section.many(setting, parse))
        };
        let status = section.value(settings::HTTP_STATUS, status)?;
        let body = match section.items(settings::HTTP_BODY).first() {
            Some(item) if item.text.len() > LONGEST_BODY => {
                return Err(item.error(format!(
                    "it has {} bytes, and the most is {LONGEST_BODY}",
                    item.text.len()
                )));
            }
            Some(item) => item.text.clone(),
            None => reason(status).to_owned(),
        };
        let (methods, paths) =
            (narrowed(settings::METHOD, method)?, narrowed(settings::PATH, path)?);
        Ok(Some(Self { methods, paths, header, status, body }))
    }

    /// The response as far as the value of `Retry-After`. Nothing in it is the user's text.
    pub fn head(&self) -> String {
        let is_json = serde_json::from_str::<serde_json::Value>(&self.body)
            .is_ok_and(|json| json.is_object() || json.is_array());
        format!(
            "HTTP/1.1 {} {}\r\nContent-Type: {}\r\nContent-Length: {}\r\nConnection: close\r\nRetry-After: ",
            self.status.as_u16(),
            reason(self.status),
            if is_json { "application/json" } else { "text/plain; charset=utf-8" },
            self.body.len(),
        )
    }
}

fn reason(status: StatusCode) -> &'static str {
    status.canonical_reason().unwrap_or("Refused")
}

fn status(text: &str) -> Parsed<StatusCode> {
    match whole_number(text, 200..=599)? {
        code @ (204 | 205 | 304) => Err(format!("a {code} response cannot have a body")),
        code => StatusCode::from_u16(code).map_err(|error| error.to_string()),
    }
}

fn method(text: &str) -> Parsed<String> {
    if text.eq_ignore_ascii_case(HTTP2_OPENING) {
        return Err(format!("{HTTP2_OPENING} starts HTTP/2, which is not counted"));
    }
    let is_name = text.bytes().all(|byte| byte.is_ascii_alphabetic() || b"-_".contains(&byte));
    (is_name && text.len() <= LONGEST_METHOD as usize)
        .then(|| text.to_ascii_uppercase())
        .ok_or_else(|| format!("{} is not a method, such as POST", quoted(text)))
}

fn path(text: &str) -> Parsed<String> {
    let stem = text.strip_suffix('*').unwrap_or(text);
    let cause = if !text.starts_with('/') {
        "it must start with /".to_owned()
    } else if stem.contains('*') {
        "only its end can be a *".to_owned()
    } else if stem.contains(['?', '#', ';']) {
        "what follows ?, # or ; in a request is not compared".to_owned()
    } else if stem.split('/').any(|segment| segment == "..") {
        "write it without ..".to_owned()
    } else if stem.len() > LONGEST_PATH {
        format!("the most is {LONGEST_PATH} bytes")
    } else {
        return Ok(text.to_owned());
    };
    Err(format!("{} is not a path: {cause}", quoted(text)))
}

pub(crate) fn header_name(text: &str) -> Parsed<String> {
    let name = text.parse::<HeaderName>().map(|name| name.as_str().to_owned());
    name.map_err(|_| format!("{} is not the name of a header, such as X-Real-IP", quoted(text)))
}
