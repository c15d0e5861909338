//! Finding all the mistakes in a section, although its parser stops at the first.
//!
//! The section is read again and again, each time without the setting that was at fault. Leaving a setting out can
//! itself cause a complaint: without its mistyped `unit`, a rule's `path` makes no sense. Those are not reported.

use crate::{
    error::{ConfigError, Mistakes},
    rule::rate::Amount,
    settings::{Setting, of_rule::*},
    source::section::{Item, Section},
};

/// What these say decides which other settings a rule needs or may have.
const DECISIVE: [&Setting; 12] =
    [RATE, BLOCK, MAX_OPEN, PROTO, UNIT, ALGORITHM, KEY, FROM, PREFER, ACTION, CLUSTER, BURST];

/// No rule can be read without these, so a harmless value stands in for one that is missing or wrong.
const NEEDED: [(&Setting, &str); 2] = [(PORT, "1"), (RATE, "100")];

/// `None` if the section has a mistake. All of them are then among `mistakes`.
pub fn read_all<T>(
    section: &Section,
    mistakes: &mut Mistakes,
    mut parse: impl FnMut(&Section) -> Result<T, ConfigError>,
) -> Option<T> {
    let mut error = match parse(section) {
        Ok(value) => return section.unread.is_empty().then_some(value),
        Err(error) => error,
    };
    let mut rest = section.clone();
    loop {
        let (culprit, is_conflict) = (error.0[0].setting, error.0[0].is_conflict);
        if !culprit.is_some_and(|setting| follows_from_others(&rest, setting, is_conflict)) {
            mistakes.add(error);
        }
        let setting = culprit.filter(|_| !mistakes.is_full())?;
        let was_there = rest.items.remove(setting).is_some();
        match NEEDED.iter().find(|(needed, _)| needed.name == setting) {
            // Each stands in once, so this ends.
            Some((_, text))
                if !was_there && rest.unread.iter().filter(|&&it| it == setting).count() < 2 =>
            {
                let item =
                    Item { text: (*text).to_owned(), setting, place: String::new(), file: None };
                rest.items.insert(setting, vec![item]);
            }
            _ if was_there => {}
            _ => return None,
        }
        rest.unread.push(setting);
        error = parse(&rest).err()?;
    }
}

/// Whether a complaint about `setting` may be there only because another is left out, or stood in for.
fn follows_from_others(section: &Section, setting: &str, is_conflict: bool) -> bool {
    let is_unsure = DECISIVE.iter().any(|decisive| section.unread.contains(&decisive.name));
    // The rate says whether a burst may be a size.
    let is_sound_burst = || {
        setting == BURST.name
            && section.items(BURST).iter().all(|item| Amount::parse(&item.text).is_ok())
    };
    // Only `proto` can excuse a rule from having a port.
    let lacks_port =
        setting == PORT.name && !section.has(PORT) && !section.unread.contains(&PROTO.name);
    section.unread.contains(&setting)
        || (is_unsure && !lacks_port && (is_conflict || is_sound_burst()))
}
