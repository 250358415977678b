//! The parameters of a function's templates: what is declared of them, and the checks on their values.

use std::collections::HashMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hubcap_settings::{self as settings, ParameterType};
use indexmap::IndexMap;
use smallvec::SmallVec;

use crate::contract;
use hubcap_json::{self as json, Document, Kind, Name, Parser};
use hubcap_settings::check::{Place, did_you_mean, is_time};

/// Many events have none, so it is optional unless it is declared.
const PARTITION_KEY: &str = "__partitionKey";

/// The JSON of each parameter, in the order of [`Parameters::list`]. An absent one has no bytes.
pub type Values<'a> = SmallVec<[&'a [u8]; 16]>;

/// A name that a template uses, such as `a`, or a path into one, such as `a.b`.
#[derive(Clone, Debug)]
pub struct Parameter {
    pub name: String,
    key: Name,
    /// For a path: the parameter that it reaches into, and the steps.
    pub within: Option<(usize, Vec<Name>)>,
    pub kind: Option<ParameterType>,
    required: bool,
    default: Vec<u8>,
    description: Option<String>,
    /// A template needs it to be an array or object, so text given for it is JSON.
    structured: bool,
    /// Null counts as absent, whatever the type.
    needs_value: bool,
    /// No template but the body's uses it.
    body_only: bool,
}

/// The parameters of one function or destination, in order of first use.
#[derive(Clone, Debug, Default)]
pub struct Parameters {
    pub list: Vec<Parameter>,
    /// The index in `list` of each name.
    indexes: HashMap<String, usize>,
    declared: IndexMap<String, settings::Parameter>,
    optional_by_default: bool,
}

impl Parameters {
    /// Starts with no uses.
    pub fn new<'a>(declared: impl IntoIterator<Item = (&'a String, &'a settings::Parameter)>) -> Self {
        let declared = declared.into_iter().map(|(name, known)| (name.clone(), known.clone())).collect();
        Self { declared, ..Self::default() }
    }

    /// For templates that have nowhere to declare parameters.
    pub fn optional() -> Self {
        Self { optional_by_default: true, ..Self::default() }
    }

    /// Notes that a template uses `name`, which may be a path, and returns its index.
    pub fn use_name(&mut self, name: &str) -> usize {
        let Some((root, path)) = name.split_once('.') else {
            let required = !self.may_lack(name);
            let index = self.index(name, None, required);
            if let Some(parameter) = self.list.get_mut(index) {
                parameter.required = required;
            }
            return index;
        };
        // The path is checked in place of an undeclared root, so that the error names all of it.
        let root_index = self.index(root, None, self.is_required(root).unwrap_or(false));
        self.expect_structure(root_index);
        let required = !self.may_lack(name);
        self.index(name, Some((root_index, path.split('.').map(Name::new).collect())), required)
    }

    /// Notes that the parameter has to be an array or object.
    pub fn expect_structure(&mut self, index: usize) {
        if let Some(parameter) = self.list.get_mut(index) {
            parameter.structured = true;
        }
    }

    /// Notes that null is no use as the parameter's value.
    pub fn expect_value(&mut self, index: usize) {
        if let Some(parameter) = self.list.get_mut(index) {
            parameter.needs_value = true;
        }
    }

    /// Whether a call may leave out `name`, which may be a path.
    pub fn may_lack(&self, name: &str) -> bool {
        let of_root = || self.declaration(name.split_once('.')?.0)?.required;
        let required = self.is_required(name).or_else(of_root);
        required.map_or(self.optional_by_default || name == PARTITION_KEY, |required| !required)
    }

    pub fn declaration(&self, name: &str) -> Option<&settings::Parameter> {
        self.declared.get(name)
    }

    fn is_required(&self, name: &str) -> Option<bool> {
        self.declaration(name).map(|known| known.default.is_none() && known.required.unwrap_or(true))
    }

    fn index(&mut self, name: &str, within: Option<(usize, Vec<Name>)>, required: bool) -> usize {
        let index = self.indexes.get(name).copied().unwrap_or_else(|| {
            self.indexes.insert(name.into(), self.list.len());
            let known = self.declaration(name).cloned().unwrap_or_default();
            self.list.push(Parameter {
                name: name.into(),
                key: Name::new(name),
                within,
                kind: known.kind,
                required,
                default: known.default.map(|value| value.to_string().into_bytes()).unwrap_or_default(),
                description: known.description,
                structured: false,
                needs_value: false,
                body_only: false,
            });
            self.list.len() - 1
        });
        if let Some(parameter) = self.list.get_mut(index) {
            parameter.body_only = false;
        }
        index
    }

    /// Notes that all uses so far were by the body's template.
    pub fn end_of_body(&mut self) {
        self.list.iter_mut().for_each(|parameter| parameter.body_only = true);
    }

    /// The same parameters, for calls that bring their own body.
    pub fn without_body(&self) -> Self {
        let mut others = self.clone();
        others.list.iter_mut().for_each(|parameter| parameter.required &= !parameter.body_only);
        others
    }

    /// Reports what is wrong with the declarations under `place`. Uses are `complete` if every template compiled.
    pub fn check_declarations(&self, place: &Place<'_>, complete: bool) {
        for (name, _) in &self.declared {
            let place = place.at("parameters").at(name);
            match self.list.iter().find(|parameter| parameter.name == *name) {
                Some(parameter) if parameter.default.is_empty() => {}
                Some(parameter) => {
                    if let Err(problem) = parameter.check(&parameter.default) {
                        place.at("default").report(problem, "Change the default or the type.");
                    }
                }
                None if complete => {
                    let hint = did_you_mean(name, self.list.iter().map(|parameter| parameter.name.as_str()));
                    let fix =
                        hint.unwrap_or_else(|| format!("Use it in a template as (({name})), or remove it."));
                    place.report(format!("no template uses the parameter `{name}`"), fix);
                }
                None => {}
            }
        }
    }

    /// The parameters that a caller gives.
    fn roots(&self) -> impl Iterator<Item = (usize, &Parameter)> {
        self.list.iter().enumerate().filter(|(_, parameter)| parameter.within.is_none())
    }

    /// The parameter that a caller means by `name`.
    pub fn find(&self, name: &str) -> Result<(usize, &Parameter), String> {
        self.roots().find(|(_, parameter)| parameter.name == name).ok_or_else(|| {
            let known: Vec<_> = self.roots().map(|(_, parameter)| parameter.name.as_str()).collect();
            let hint = did_you_mean(name, known.iter().copied()).unwrap_or_else(|| match known.as_slice() {
                [] => "The function takes none.".into(),
                _ => format!("The function takes {}.", known.join(", ")),
            });
            format!("unknown parameter `{name}`. {hint}")
        })
    }

    /// The JSON of each parameter in a row of text, whose columns match in any letter case.
    /// An empty cell is no value, unless text is required.
    pub fn convert_row(&self, row: Document<'_>) -> Result<Vec<Option<Vec<u8>>>, String> {
        let convert = |parameter: &Parameter| {
            let cell = json::text(row.get_any_case(&parameter.key).filter(|_| parameter.within.is_none())?);
            let text = String::from_utf8_lossy(&cell);
            match parameter.kind {
                None | Some(ParameterType::String) if parameter.required || !text.is_empty() => {
                    Some(parameter.convert(&text))
                }
                _ if text.trim().is_empty() => None,
                // Spreadsheets write TRUE and FALSE.
                Some(ParameterType::Boolean) => Some(parameter.convert(&text.to_ascii_lowercase())),
                _ => Some(parameter.convert(text.trim())),
            }
        };
        self.list.iter().map(|parameter| convert(parameter).transpose()).collect()
    }

    /// What `configure` tells the host.
    pub fn describe(&self) -> Vec<contract::Parameter> {
        let describe = |(index, parameter): (usize, &Parameter)| {
            let needed =
                |path: &Parameter| path.required && matches!(path.within, Some((root, _)) if root == index);
            contract::Parameter {
                name: parameter.name.clone(),
                kind: parameter.kind.map(|kind| format!("{kind:?}").to_lowercase()),
                required: parameter.required || parameter.default.is_empty() && self.list.iter().any(needed),
                default: String::from_utf8(parameter.default.clone()).ok().filter(|json| !json.is_empty()),
                description: parameter.description.clone(),
            }
        };
        self.roots().map(describe).collect()
    }

    /// Takes each value from `given`, applies defaults, and checks it.
    #[inline]
    pub fn bind<'a>(
        &'a self,
        values: &mut Values<'a>,
        parser: &mut Parser,
        given: impl Fn(usize, &Name) -> Option<&'a [u8]>,
    ) -> Result<(), String> {
        values.clear();
        for (index, parameter) in self.list.iter().enumerate() {
            let value = match &parameter.within {
                None => given(index, &parameter.key),
                Some((root, path)) => values.get(*root).and_then(|root| parser.reach(root, path)),
            };
            let typed = parameter.needs_value || !matches!(parameter.kind, None | Some(ParameterType::Json));
            values.push(match value {
                Some(value) if !typed => value,
                Some(value) if Kind::of(value) != Kind::Null => parameter.check(value).map(|()| value)?,
                _ if parameter.required => return Err(parameter.missing(value.is_some())),
                _ => &parameter.default,
            });
        }
        Ok(())
    }
}

impl Parameter {
    #[cold]
    fn missing(&self, null: bool) -> String {
        format!("the required parameter `{}` is {}", self.name, if null { "null" } else { "missing" })
    }

    #[inline]
    fn check(&self, value: &[u8]) -> Result<(), String> {
        let Some(kind) = self.kind else { return Ok(()) };
        let fits = match (kind, Kind::of(value)) {
            (ParameterType::Json, _)
            | (ParameterType::String, Kind::String)
            | (ParameterType::Number, Kind::Number)
            | (ParameterType::Boolean, Kind::Boolean) => true,
            (ParameterType::Datetime, Kind::String) => is_time(&json::text(value)),
            (ParameterType::Buffer, Kind::String) => BASE64_STANDARD.decode(json::text(value)).is_ok(),
            _ => false,
        };
        if fits { Ok(()) } else { Err(self.ill_typed(kind, Kind::of(value))) }
    }

    #[cold]
    fn ill_typed(&self, wanted: ParameterType, found: Kind) -> String {
        let wanted = match wanted {
            ParameterType::String => "a string",
            ParameterType::Number => "a number",
            ParameterType::Boolean => "a boolean, `true` or `false`",
            ParameterType::Datetime => "a datetime in RFC 3339, such as 2027-01-02T10:05:00Z",
            ParameterType::Json => "JSON",
            ParameterType::Buffer => "a buffer in base64",
        };
        let found = if found == Kind::String { "this text".into() } else { found.to_string() };
        format!("the parameter `{}` must be {wanted}, not {found}", self.name)
    }

    /// The JSON for a value that was given as text.
    pub fn convert(&self, text: &str) -> Result<Vec<u8>, String> {
        let mut parser = Parser::default();
        let parsed = parser.parse(text.as_bytes(), false).map(|document| document.json);
        let value = match (self.kind, parsed) {
            (Some(ParameterType::Json), Err(invalid)) => {
                return Err(format!("the parameter `{}` is {invalid}", self.name));
            }
            (Some(ParameterType::Number | ParameterType::Boolean | ParameterType::Json), Ok(json)) => {
                json.to_vec()
            }
            (None, Ok(json)) if self.structured && matches!(Kind::of(json), Kind::Array | Kind::Object) => {
                json.to_vec()
            }
            // In text and inside a string, these read the same as the text that they came from.
            (None, Ok(json))
                if json == text.as_bytes() && matches!(Kind::of(json), Kind::Number | Kind::Boolean) =>
            {
                json.to_vec()
            }
            _ => json::quoted(text),
        };
        self.check(&value).map(|()| value)
    }
}
