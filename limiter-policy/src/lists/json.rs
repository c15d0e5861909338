//! Every value of one name or at one path, in JSON or JSON lines. No tree is built, since lists are large.

use std::fmt;

use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Deserializer;

use super::{
    collector::{Collector, MOST_PREFIXES, Remark},
    entry::ListItem,
    text::trim,
};
use crate::text::{Printable, listed, quoted};

/// How many of the places where a name stands are tried, to suggest a path.
const MOST_PLACES: usize = 8;

/// `[Blocklist]` is a title.
pub fn starts(line: &str) -> bool {
    match trim(line).strip_prefix('[') {
        Some(rest) => rest.trim_start().chars().next().is_none_or(|it| "\"[]{".contains(it)),
        None => trim(line).starts_with('{'),
    }
}

struct Search<'a> {
    text: &'a str,
    /// A name, which may stand anywhere, or a path such as `.a.b`. With none, only a plain array will do.
    field: Option<&'a str>,
    /// With none, it reads no value, and only finds `places`.
    list: Option<&'a mut Collector>,
    /// Where the outermost value starts.
    at: usize,
    /// The path to the value at hand.
    path: String,
    /// The first few paths at which the field stands.
    places: Vec<String>,
}

impl<'a> Search<'a> {
    fn new(
        text: &'a str,
        at: usize,
        field: Option<&'a str>,
        list: Option<&'a mut Collector>,
    ) -> Self {
        Self { text, field, list, at, path: String::new(), places: Vec::new() }
    }
}

pub fn read(
    text: &str,
    start: usize,
    field: Option<&str>,
    list: &mut Collector,
) -> Result<(), Remark> {
    run(&mut Search::new(text, start, field, Some(list))).map_err(|Remark { at, words }| {
        let paths = field.map(|field| paths_with_prefixes(text, start, field)).unwrap_or_default();
        let paths = listed(paths.iter().map(|path| format!("@FILE#{}", Printable(path))), "or");
        let advice = if paths.is_empty() {
            paths
        } else {
            format!("; to read only one place, write {paths}")
        };
        Remark { at, words: words + &advice }
    })
}

/// Of the paths at which the last name in `field` stands, those that hold nothing but prefixes.
fn paths_with_prefixes(text: &str, start: usize, field: &str) -> Vec<String> {
    let name = if field.starts_with('.') { field.rsplit('.').next() } else { Some(field) };
    let mut survey = Search::new(text, start, name, None);
    run(&mut survey).ok();
    survey.places.retain(|path| {
        let mut list = Collector::with_room(MOST_PREFIXES);
        run(&mut Search::new(text, start, Some(path), Some(&mut list))).is_ok()
            && !list.prefixes.is_empty()
    });
    survey.places
}

fn run(search: &mut Search) -> Result<(), Remark> {
    let (text, start, field) = (search.text, search.at, search.field);
    loop {
        let rest =
            text[search.at..].trim_start_matches(|it: char| it.is_whitespace() || it == '\u{feff}');
        search.at = text.len() - rest.len();
        // Only a stream tells where a value ends, and it takes no seed.
        let mut stream = Deserializer::from_str(rest).into_iter::<IgnoredAny>();
        let Some(skipped) = stream.next() else { break };
        let value = Value { search, is_wanted: field.is_none() };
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
    match field.filter(|_| search.places.is_empty()) {
        Some(path) if path.starts_with('.') => {
            Err(Remark { at: start, words: format!("this JSON has nothing at {}", quoted(path)) })
        }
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
        match (self.is_wanted && self.search.list.is_some(), self.search.field) {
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
        let is_wanted = self.is_wanted && !trim(text).is_empty();
        let Some(list) = self.search.list.as_mut().filter(|_| is_wanted) else { return Ok(()) };
        let entry = ListItem::parse(trim(text)).map_err(E::custom)?;
        // Text with an escape is a copy, and is known only by the value that it is in.
        let offset = text.as_ptr().addr().checked_sub(self.search.text.as_ptr().addr());
        let at = offset.filter(|&offset| offset < self.search.text.len()).unwrap_or(self.search.at);
        list.add(entry, at, false).map_err(|fault| E::custom(fault.words))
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
            let outer = search.path.len();
            search.path.extend([".", &name]);
            let is_wanted = search.field.is_some_and(|field| field == name || field == search.path);
            if is_wanted
                && search.places.len() < MOST_PLACES
                && !search.places.contains(&search.path)
            {
                search.places.push(search.path.clone());
            }
            has_field |= is_wanted;
            members.next_value_seed(Value { search, is_wanted })?;
            search.path.truncate(outer);
        }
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
