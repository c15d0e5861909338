//! Every value of one name, in JSON or JSON lines. No tree is built, since lists are large.

use std::fmt;

use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Deserializer;

use super::{
    collector::{Collector, Remark},
    entry::ListItem,
    text::trim,
};
use crate::text::quoted;

/// `[Blocklist]` is a title.
pub fn starts(line: &str) -> bool {
    match trim(line).strip_prefix('[') {
        Some(rest) => rest.trim_start().chars().next().is_none_or(|it| "\"[]{".contains(it)),
        None => trim(line).starts_with('{'),
    }
}

struct Search<'a> {
    text: &'a str,
    /// With none, only a plain array will do.
    field: Option<&'a str>,
    list: &'a mut Collector,
    /// Where the outermost value starts.
    at: usize,
    has_met_field: bool,
}

pub fn read(
    text: &str,
    start: usize,
    field: Option<&str>,
    list: &mut Collector,
) -> Result<(), Remark> {
    let mut search = Search { text, field, list, at: start, has_met_field: false };
    loop {
        let rest =
            text[search.at..].trim_start_matches(|it: char| it.is_whitespace() || it == '\u{feff}');
        search.at = text.len() - rest.len();
        // Only a stream tells where a value ends, and it takes no seed.
        let mut stream = Deserializer::from_str(rest).into_iter::<IgnoredAny>();
        let Some(skipped) = stream.next() else { break };
        let value = Value { search: &mut search, is_wanted: field.is_none() };
        if let Err(error) =
            skipped.and_then(|_| value.deserialize(&mut Deserializer::from_str(rest)))
        {
            let before = rest.split_inclusive('\n').take(error.line().saturating_sub(1));
            let place = format!(" at line {} column {}", error.line(), error.column());
            let cause = error.to_string().replace(&place, "");
            return Err(Remark {
                at: search.at + before.map(str::len).sum::<usize>(),
                words: if error.is_data() {
                    cause
                } else {
                    format!("this is not whole JSON: {cause}")
                },
            });
        }
        search.at += stream.byte_offset();
    }
    match field.filter(|_| !search.has_met_field) {
        Some(field) => Err(Remark {
            at: start,
            words: format!("nothing in this JSON is named {}", quoted(field)),
        }),
        None => Ok(()),
    }
}

struct Value<'a, 'b> {
    search: &'a mut Search<'b>,
    /// It has the field's name, or is in an array that has.
    is_wanted: bool,
}

impl Value<'_, '_> {
    fn other<E: de::Error>(self) -> Result<(), E> {
        match (self.is_wanted, self.search.field) {
            (true, Some(field)) => {
                Err(E::custom(format!("{} holds something other than text", quoted(field))))
            }
            (true, None) => Err(E::custom(
                "this is JSON; name the field that holds the prefixes, as @FILE#FIELD",
            )),
            (false, _) => Ok(()),
        }
    }
}

impl<'de> DeserializeSeed<'de> for Value<'_, '_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Value<'_, '_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("JSON")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        if !self.is_wanted || trim(text).is_empty() {
            return Ok(());
        }
        let entry = ListItem::parse(trim(text)).map_err(E::custom)?;
        // Text with an escape is a copy, and is known only by the value that it is in.
        let offset = text.as_ptr().addr().checked_sub(self.search.text.as_ptr().addr());
        let at = offset.filter(|&offset| offset < self.search.text.len()).unwrap_or(self.search.at);
        self.search.list.add(entry, at, false).map_err(|fault| E::custom(fault.words))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut values: A) -> Result<(), A::Error> {
        let Self { search, is_wanted } = self;
        while values.next_element_seed(Value { search, is_wanted })?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        if self.search.field.is_none() {
            return self.other();
        }
        let (search, mut has_field) = (&mut *self.search, false);
        while let Some(name) = members.next_key::<String>()? {
            let is_wanted = Some(&*name) == search.field;
            has_field |= is_wanted;
            members.next_value_seed(Value { search, is_wanted })?;
        }
        search.has_met_field |= has_field;
        if has_field { Ok(()) } else { self.other() }
    }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E: de::Error>(self, _: bool) -> Result<(), E> {
        self.other()
    }

    fn visit_i64<E: de::Error>(self, _: i64) -> Result<(), E> {
        self.other()
    }

    fn visit_u64<E: de::Error>(self, _: u64) -> Result<(), E> {
        self.other()
    }

    fn visit_f64<E: de::Error>(self, _: f64) -> Result<(), E> {
        self.other()
    }
}
