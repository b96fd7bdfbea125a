//! The user's AWS profile, from `~/.aws/config` and `~/.aws/credentials`.

use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use encoding_rs::UTF_8;
use ryarn_proto::config;

use crate::site::Keys;
use crate::{Storage, failed_to, invalid};

pub(crate) struct Profile {
    name: String,
    /// `None` if no file has the profile.
    keys: Option<Keys>,
}

impl Profile {
    pub fn read(storage: &Storage) -> io::Result<Self> {
        let name =
            storage.variable("AWS_PROFILE").or(storage.variable("AWS_DEFAULT_PROFILE")).unwrap_or("default");
        let mut profile = Self { name: name.into(), keys: None };
        for (variable, file) in
            [("AWS_CONFIG_FILE", ".aws/config"), ("AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials")]
        {
            let in_home = || Some(Path::new(storage.variable("HOME")?).join(file));
            let path = storage.variable(variable).map(PathBuf::from).or_else(in_home);
            // Under `sudo`, the home may be another user's, and closed.
            if let Some(path) = path.filter(|path| path.exists()) {
                profile.add(&UTF_8.decode(&config::read(&path).map_err(failed_to("read", &path))?).0);
            }
        }
        Ok(profile)
    }

    fn add(&mut self, text: &str) {
        let (mut is_ours, mut nesting_indent) = (false, None);
        for line in text.split(['\r', '\n']) {
            let indent = line.len() - line.trim_start().len();
            let comments = [" #", " ;", "\t#", "\t;"];
            let line =
                comments.iter().fold(line, |line, mark| line.split(mark).next().unwrap_or(line)).trim();
            if line.is_empty()
                || line.starts_with(['#', ';'])
                || nesting_indent.is_some_and(|outer| indent > outer)
            {
                continue;
            }
            nesting_indent = None;
            if let Some(section) = line.strip_prefix('[').and_then(|rest| rest.split(']').next()) {
                is_ours = section.trim().trim_start_matches("profile ").trim().trim_matches('"') == self.name;
            } else if let Some((key, value)) = line.split_once(['=', ':']).filter(|_| is_ours) {
                match value.trim() {
                    // The settings of one service follow, indented.
                    "" => nesting_indent = Some(indent),
                    value => drop(
                        self.keys.get_or_insert_default().insert(key.trim().to_lowercase(), value.into()),
                    ),
                }
            }
        }
    }

    pub fn get(&self, key: &str) -> Option<String> {
        self.keys.as_ref()?.get(key).cloned()
    }

    /// The key's id, the secret key and the session token.
    pub fn keys(&self) -> io::Result<[Option<String>; 3]> {
        let name = &self.name;
        if self.keys.is_none() && name != "default" {
            return Err(invalid(format!(
                "the AWS profile {name:?} is in neither ~/.aws/config nor ~/.aws/credentials"
            )));
        }
        if let Some(key) =
            ["role_arn", "sso_session", "sso_start_url"].iter().find(|key| self.get(key).is_some())
        {
            return Err(invalid(format!(
                "the AWS profile {name:?} has {key}, which ryarn cannot follow; \
                 run `eval \"$(aws configure export-credentials --format env)\"` first"
            )));
        }
        let written =
            ["aws_access_key_id", "aws_secret_access_key", "aws_session_token"].map(|key| self.get(key));
        let Some(command) = self.get("credential_process").filter(|_| written[0].is_none()) else {
            return Ok(written);
        };
        let output = Command::new("/bin/sh").args(["-c", &command]).stderr(Stdio::inherit()).output()?;
        let answer = serde_json::from_slice::<serde_json::Value>(&output.stdout)
            .ok()
            .filter(|_| output.status.success());
        let answer = answer.ok_or_else(|| {
            invalid(format!(
                "the credential_process of the AWS profile {name:?} gave no keys ({})",
                output.status
            ))
        })?;
        Ok(["AccessKeyId", "SecretAccessKey", "SessionToken"]
            .map(|key| answer[key].as_str().map(String::from)))
    }
}
