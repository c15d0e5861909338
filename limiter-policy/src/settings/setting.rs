//! What a setting is: a name in a file, and the same name as a flag, with `-` for `_`.

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Arity {
    /// True or false; a flag that takes no value.
    Switch,
    One,
    /// A list, a repeated flag, or values with commas between them.
    Many,
}

#[derive(Debug)]
pub struct Setting {
    pub name: &'static str,
    pub arity: Arity,
    /// Stands for the value in `--help`.
    pub placeholder: &'static str,
    pub(crate) help: &'static str,
    /// The text that is parsed when the setting is left out.
    pub default: Option<&'static str>,
}

impl Setting {
    pub fn flag(&self) -> String {
        self.name.replace('_', "-")
    }

    pub fn help(&self) -> String {
        match self.default {
            Some(default) => format!("{} [default: {default}]", self.help),
            None => self.help.to_owned(),
        }
    }
}

/// Declares a constant for each setting, and a table of them all in the order of `--help`.
macro_rules! declare {
    (@default) => { None };
    (@default $text:literal) => { Some($text) };
    ($table:ident: $(
        $constant:ident = $name:literal $arity:ident $placeholder:literal $help:literal
        $(default $default:literal)?
        $(=> $field:ident: $type:ty = $method:ident($($parser:expr)?))?;
    )+) => {
        $(pub const $constant: &$crate::settings::Setting = &$crate::settings::Setting {
            name: $name,
            arity: $crate::settings::Arity::$arity,
            placeholder: $placeholder,
            help: $help,
            default: $crate::settings::setting::declare!(@default $($default)?),
        };)+
        pub const $table: &[&$crate::settings::Setting] = &[$($constant),+];
    };
}
pub(crate) use declare;
