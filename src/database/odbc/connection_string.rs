//! The attributes of a connection string, and which of them may be shown.

/// The attributes that say where a database is. No other is ever shown.
const PLACES: [&str; 10] = [
    "dsn",
    "driver",
    "server",
    "servername",
    "host",
    "hostname",
    "port",
    "database",
    "db",
    "dbq",
];
/// What the names of secret attributes have in them.
const SECRET_WORDS: [&str; 5] = ["pwd", "pass", "secret", "token", "key"];

pub struct ConnectionString {
    pub text: String,
    attributes: Vec<Attribute>,
}

struct Attribute {
    name: String,
    /// Without its braces.
    value: String,
}

impl Attribute {
    fn is_one_of(&self, names: &[&str]) -> bool {
        names.contains(&self.name.to_ascii_lowercase().as_str())
    }

    fn is_secret(&self) -> bool {
        let name = self.name.to_ascii_lowercase();
        SECRET_WORDS.iter().any(|word| name.contains(word))
    }

    /// Oracle takes `USER/PASSWORD@HOST` for a user or a place, and some drivers take a URL.
    fn has_login(&self) -> bool {
        self.value.contains('@') || (self.is_one_of(&["uid"]) && self.value.contains('/'))
    }
}

impl ConnectionString {
    /// No error quotes the text, any part of which may be a piece of a password.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        if text.contains('\0') {
            return Err("it has a NUL character in it");
        }
        let mut attributes = Vec::new();
        let mut rest = text.trim_start_matches([';', ' ']);
        while !rest.is_empty() {
            let (name, after) = rest
                .split_once('=')
                .filter(|(name, _)| !name.contains(';'))
                .ok_or("a part of it is not NAME=VALUE")?;
            let (value, after) = match after.trim_start().strip_prefix('{') {
                Some(braced) => split_braced(braced)?,
                None => {
                    let (value, after) = after.split_once(';').unwrap_or((after, ""));
                    (value.trim().to_owned(), after)
                }
            };
            let name = name.trim().to_owned();
            attributes.push(Attribute { name, value });
            rest = after.trim_start_matches([';', ' ']);
        }
        Ok(Self {
            text: text.to_owned(),
            attributes,
        })
    }

    pub fn has_password(&self) -> bool {
        let mut attributes = self.attributes.iter();
        attributes.any(|attribute| attribute.is_one_of(&["pwd", "password"]))
    }

    pub fn add_password(&mut self, password: &str) {
        let start = self.text.trim_end_matches([';', ' ']);
        self.text = format!("{start};PWD={{{}}}", password.replace('}', "}}"));
    }

    /// What a driver might repeat in an error.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        let attributes = self.attributes.iter();
        let secret = attributes.filter(|it| it.is_secret() || it.has_login());
        secret.map(|attribute| attribute.value.as_str())
    }

    /// Where the database is, for the output's name.
    pub fn place(&self) -> String {
        let mut shown = Vec::new();
        for attribute in &self.attributes {
            if attribute.is_one_of(&PLACES) && !attribute.has_login() {
                shown.push(format!("{}={}", attribute.name, attribute.value));
            }
        }
        shown.join(";")
    }
}

/// Splits after the brace that closes a value. Inside, `}}` stands for `}`.
fn split_braced(mut rest: &str) -> Result<(String, &str), &'static str> {
    let mut value = String::new();
    loop {
        let (part, after) = rest.split_once('}').ok_or("a { in it has no closing }")?;
        value.push_str(part);
        match after.strip_prefix('}') {
            Some(after) => {
                value.push('}');
                rest = after;
            }
            None if after.trim_start().starts_with(';') || after.trim().is_empty() => {
                return Ok((value, after));
            }
            None => return Err("a } inside {braces} must be doubled"),
        }
    }
}
