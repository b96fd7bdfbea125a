//! Finding a bucket's address and credentials, as Hadoop's S3A and the AWS tools do.

use std::io::{self, ErrorKind};

use super::profile::Profile;
use crate::site::Keys;
use crate::{Storage, failed_to, invalid};

const ENDPOINT: &str = "endpoint";
const REGION: &str = "endpoint.region";
const PATH_STYLE: &str = "path.style.access";
const ACCESS_KEY: &str = "access.key";
const SECRET_KEY: &str = "secret.key";
const SESSION_TOKEN: &str = "session.token";
const PROVIDER: &str = "aws.credentials.provider";
const ENCRYPTION: &str = "encryption.algorithm";
const ENCRYPTION_KEY: &str = "encryption.key";
/// Not S3A's: the content of `AWS_CA_BUNDLE`, for containers.
const CERTIFICATES: &str = "ssl.certificates";
const ANONYMOUS: &str = "AnonymousAWSCredentialsProvider";
const INSTANCE_ROLE: &str = "IAMInstanceCredentialsProvider";

#[derive(Clone, PartialEq)]
pub(super) enum Credentials {
    Keys {
        id: String,
        secret: String,
        token: Option<String>,
    },
    Anonymous,
    /// Each process asks its machine's metadata service.
    InstanceRole,
}

#[derive(PartialEq)]
pub(crate) struct Settings {
    pub(super) bucket: String,
    /// With its scheme, and without the bucket.
    endpoint: String,
    is_path_style: bool,
    pub(super) region: String,
    pub(super) credentials: Credentials,
    /// `AES256` or `SSE-KMS`, if the bucket's default is not to be used.
    pub(super) encryption: Option<String>,
    pub(super) encryption_key: Option<String>,
    pub(super) certificates: Option<String>,
}

/// Where a bucket's settings come from.
struct Origins<'a> {
    storage: &'a Storage,
    bucket: &'a str,
}

impl Origins<'_> {
    fn option(&self, name: &str) -> io::Result<Option<String>> {
        let own = self.storage.setting(&format!("fs.s3a.bucket.{}.{name}", self.bucket))?;
        Ok(own.or(self.storage.setting(&format!("fs.s3a.{name}"))?))
    }

    fn flag(&self, name: &str) -> io::Result<Option<bool>> {
        let parse = |text: String| {
            text.to_lowercase()
                .parse()
                .map_err(|_| invalid(format!("fs.s3a.{name} is {text:?}; give true or false")))
        };
        self.option(name)?.map(parse).transpose()
    }

    fn variable(&self, name: &str) -> Option<String> {
        self.storage.variable(name).map(|value| value.trim().into())
    }

    fn credentials(&self, profile: &Profile) -> io::Result<Credentials> {
        let providers = self.option(PROVIDER)?.unwrap_or_default();
        if providers.contains("AssumedRole") {
            return Err(invalid(format!(
                "fs.s3a.{PROVIDER} asks for a role, which ryarn cannot assume; give the role's keys"
            )));
        }
        let may_ask_instance =
            self.variable("AWS_EC2_METADATA_DISABLED").is_none_or(|flag| !flag.eq_ignore_ascii_case("true"));
        let keyless = providers.split(',').find_map(|class| match class.trim().rsplit('.').next()? {
            ANONYMOUS | "AnonymousCredentialsProvider" => Some(Credentials::Anonymous),
            INSTANCE_ROLE | "InstanceProfileCredentialsProvider" if may_ask_instance => {
                Some(Credentials::InstanceRole)
            }
            _ => None,
        });
        if let Some(keyless) = keyless.clone().filter(|_| !providers.contains(',')) {
            return Ok(keyless);
        }
        let set = [self.option(ACCESS_KEY)?, self.option(SECRET_KEY)?, self.option(SESSION_TOKEN)?];
        let exported = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"]
            .map(|name| self.variable(name));
        let found = match keys(set, "fs.s3a.access.key and fs.s3a.secret.key")? {
            None => keys(exported, "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")?,
            found => found,
        };
        let found = match found {
            None => keys(profile.keys()?, "the profile's aws_access_key_id and aws_secret_access_key")?,
            found => found,
        };
        found.or(keyless).ok_or_else(|| {
            let message = format!(
                "there are no credentials for the bucket {}; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or \
                 AWS_PROFILE. To use each machine's instance role, give -D fs.s3a.{PROVIDER}={INSTANCE_ROLE}; for a \
                 public bucket, give {ANONYMOUS} there",
                self.bucket
            );
            io::Error::new(ErrorKind::PermissionDenied, message)
        })
    }
}

fn keys(found: [Option<String>; 3], names: &str) -> io::Result<Option<Credentials>> {
    // They go into headers.
    if found.iter().flatten().any(|key| key.contains(char::is_control)) {
        return Err(invalid(format!("one of {names}, or their token, has a line break in it")));
    }
    match found {
        [Some(id), Some(secret), token] => Ok(Some(Credentials::Keys { id, secret, token })),
        [None, None, _] => Ok(None),
        _ => Err(invalid(format!("only one of {names} is set; give both"))),
    }
}

impl Settings {
    pub fn resolve(storage: &Storage, bucket: &str) -> io::Result<Self> {
        if bucket.contains(['[', ']']) || !bucket.starts_with(|first: char| first.is_ascii_alphanumeric()) {
            return Err(invalid(format!("{bucket:?} is not a bucket's name; write s3://BUCKET/path")));
        }
        let (origins, profile) = (Origins { storage, bucket }, Profile::read(storage)?);
        let first = |option, variables: [&str; 2], in_profile| {
            let exported = || variables.iter().find_map(|name| origins.variable(name));
            io::Result::Ok(origins.option(option)?.or_else(exported).or_else(|| profile.get(in_profile)))
        };
        let named = first(ENDPOINT, ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"], "endpoint_url")?;
        let in_endpoint = || {
            let (service, _) = named.as_ref()?.split_once(".amazonaws.com")?;
            let last = service.rsplit(['.', '/']).next()?.trim_start_matches("s3-");
            last.contains('-').then(|| last.to_owned())
        };
        let region = first(REGION, ["AWS_REGION", "AWS_DEFAULT_REGION"], "region")?;
        let region = origins.option(REGION)?.or_else(in_endpoint).or(region).unwrap_or("us-east-1".into());
        if !region.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)) {
            return Err(invalid(format!("{region:?} is not a region; give one such as eu-west-1")));
        }
        // A certificate for `*.s3...` does not cover a bucket whose name has a dot.
        let is_path_style = origins.flag(PATH_STYLE)?.unwrap_or(named.is_some()) || bucket.contains('.');
        let endpoint = match named.unwrap_or_else(|| format!("s3.{region}.amazonaws.com")) {
            url if url.contains("://") => url,
            host if origins.flag("connection.ssl.enabled")? == Some(false) => format!("http://{host}"),
            host => format!("https://{host}"),
        };
        let endpoint = reqwest::Url::parse(&endpoint)
            .ok()
            .filter(|url| ["http", "https"].contains(&url.scheme()) && !url.authority().contains('@'))
            .ok_or_else(|| invalid("the S3 endpoint is not a plain URL, such as https://HOST:PORT".into()))?;

        let encryption = origins.option(ENCRYPTION)?.or(origins.option("server-side-encryption-algorithm")?);
        if let Some(other) =
            encryption.as_ref().filter(|name| !["AES256", "SSE-KMS"].contains(&name.as_str()))
        {
            return Err(invalid(format!(
                "ryarn cannot encrypt with {other:?}; set fs.s3a.{ENCRYPTION} to AES256 or SSE-KMS"
            )));
        }
        let bundle = origins
            .variable("AWS_CA_BUNDLE")
            .or(profile.get("ca_bundle"))
            .filter(|_| endpoint.scheme() == "https");
        let read = |path: String| {
            ryarn_proto::config::read_text(path.as_ref())
                .map_err(failed_to("read the CA bundle", path.as_ref()))
        };
        Ok(Self {
            bucket: bucket.into(),
            is_path_style: is_path_style || endpoint.domain().is_none(),
            endpoint: endpoint.as_str().trim_end_matches('/').into(),
            region,
            credentials: origins.credentials(&profile)?,
            encryption,
            encryption_key: origins.option(ENCRYPTION_KEY)?.or(origins.option("server-side-encryption.key")?),
            certificates: origins.option(CERTIFICATES)?.or(bundle.map(read).transpose()?),
        })
    }

    /// What objects' keys are appended to.
    pub(super) fn bucket_url(&self) -> String {
        match self.is_path_style {
            true => format!("{}/{}", self.endpoint, self.bucket),
            false => self.endpoint.replacen("://", &format!("://{}.", self.bucket), 1),
        }
    }

    /// The keys from which [`Self::resolve`] gets these settings again, with no environment.
    pub fn to_keys(&self) -> Keys {
        let (id, secret, token, provider) = match self.credentials.clone() {
            Credentials::Keys { id, secret, token } => (Some(id), Some(secret), token, None),
            Credentials::Anonymous => (None, None, None, Some(ANONYMOUS.into())),
            Credentials::InstanceRole => (None, None, None, Some(INSTANCE_ROLE.into())),
        };
        let options = [
            (ENDPOINT, Some(self.endpoint.clone())),
            (PATH_STYLE, Some(self.is_path_style.to_string())),
            (REGION, Some(self.region.clone())),
            (ACCESS_KEY, id),
            (SECRET_KEY, secret),
            (SESSION_TOKEN, token),
            (PROVIDER, provider),
            (ENCRYPTION, self.encryption.clone()),
            (ENCRYPTION_KEY, self.encryption_key.clone()),
            (CERTIFICATES, self.certificates.clone()),
        ];
        let named = |(name, value): (&str, Option<String>)| {
            Some((format!("fs.s3a.bucket.{}.{name}", self.bucket), value?))
        };
        options.into_iter().filter_map(named).collect()
    }
}

/// These only read settings: none makes a client, so none can reach a server or a metadata service.
#[cfg(test)]
mod tests {
    use super::*;

    type Pairs<'a> = &'a [(&'a str, &'a str)];

    const EXPORTED: Pairs = &[("AWS_ACCESS_KEY_ID", "exported"), ("AWS_SECRET_ACCESS_KEY", "hush")];

    fn resolve(defines: Pairs, variables: Pairs) -> io::Result<Settings> {
        let keys = |pairs: Pairs| pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        let settings = Settings::resolve(&Storage::new(keys(defines), keys(variables)), "b")?;
        let in_container = Settings::resolve(&Storage::new(settings.to_keys(), Keys::new()), "b")?;
        assert!(in_container == settings);
        Ok(settings)
    }

    fn key_id(settings: io::Result<Settings>) -> String {
        let Credentials::Keys { id, .. } = settings.unwrap().credentials else { panic!("no keys") };
        id
    }

    fn refusal(settings: io::Result<Settings>) -> String {
        settings.err().unwrap().to_string()
    }

    #[test]
    fn the_instance_role_is_used_only_when_it_is_named() {
        assert!(refusal(resolve(&[], &[])).contains("no credentials"));
        assert!(
            refusal(resolve(&[("fs.s3a.endpoint", "http://127.0.0.1:1")], &[])).contains("no credentials")
        );
        let named = [(
            "fs.s3a.aws.credentials.provider",
            "org.apache.hadoop.fs.s3a.auth.IAMInstanceCredentialsProvider",
        )];
        assert!(resolve(&named, EXPORTED).unwrap().credentials == Credentials::InstanceRole);
        let public_first = format!("{ANONYMOUS}, {INSTANCE_ROLE}");
        assert!(resolve(&[(named[0].0, &public_first)], &[]).unwrap().credentials == Credentials::Anonymous);
        assert!(
            refusal(resolve(&[(named[0].0, &format!("our.No{INSTANCE_ROLE}"))], &[]))
                .contains("no credentials")
        );
        assert!(
            refusal(resolve(&named, &[("AWS_EC2_METADATA_DISABLED", "TRUE")])).contains("no credentials")
        );
    }

    #[test]
    fn a_buckets_keys_come_before_general_ones_and_those_before_the_environment() {
        let set = [
            ("fs.s3a.access.key", "set"),
            ("fs.s3a.secret.key", "hush"),
            ("fs.s3a.bucket.b.access.key", "own"),
        ];
        assert_eq!(
            [&set[..], &set[..2], &[]].map(|set| key_id(resolve(set, EXPORTED))),
            ["own", "set", "exported"]
        );
        assert!(refusal(resolve(&set[..1], EXPORTED)).contains("only one of"));
    }

    #[test]
    fn profiles_are_read_as_people_save_them() {
        let home = tempfile::tempdir().unwrap();
        let folder = home.path().join(".aws");
        std::fs::create_dir(&folder).unwrap();
        let credentials =
            "\u{feff}[default]\r\nAWS_ACCESS_KEY_ID = plain\r\n; note\r\n\r\naws_secret_access_key=a=b";
        let config = "[default]\nregion = eu-west-1 # home\ns3 =\n  region = nested\n[profile role]\nrole_arn = x\n\
                      [profile helped]\ncredential_process = echo '{\"AccessKeyId\":\"made\",\"SecretAccessKey\":\"x\"}'";
        std::fs::write(folder.join("credentials"), credentials).unwrap();
        std::fs::write(folder.join("config"), config).unwrap();
        let with =
            |profile| resolve(&[], &[("HOME", home.path().to_str().unwrap()), ("AWS_PROFILE", profile)]);
        assert_eq!(with("").unwrap().bucket_url(), "https://b.s3.eu-west-1.amazonaws.com");
        assert_eq!([key_id(with("")), key_id(with("helped"))], ["plain", "made"]);
        assert!(refusal(with("role")).contains("role_arn") && refusal(with("other")).contains("\"other\""));
    }

    #[test]
    fn a_profile_never_gets_the_keys_of_the_next() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let text = "[default]\naws_access_key_id: ours\t# note\naws_secret_access_key = x\n\
                    [profile \"a b\"]# live\naws_access_key_id = theirs\naws_secret_access_key = y\n";
        let utf_16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for content in [text.into(), text.replace('\n', "\r").into_bytes(), utf_16] {
            std::fs::write(&file, content).unwrap();
            let path = ("AWS_CONFIG_FILE", file.path().to_str().unwrap());
            let ids = ["", "a b"].map(|name| key_id(resolve(&[], &[path, ("AWS_PROFILE", name)])));
            assert_eq!(ids, ["ours", "theirs"]);
        }
    }

    #[test]
    fn a_home_that_cannot_be_entered_has_no_profile() {
        assert_eq!(key_id(resolve(&[], &[EXPORTED[0], EXPORTED[1], ("HOME", "/dev/null")])), "exported");
    }

    #[test]
    fn endpoints_are_read_in_each_usual_form() {
        let address =
            |defines| resolve(defines, EXPORTED).map(|found| (found.bucket_url(), found.region)).unwrap();
        let plain = [("fs.s3a.endpoint", "store:9000/"), ("fs.s3a.connection.ssl.enabled", "False")];
        assert_eq!(address(&plain).0, "http://store:9000/b");
        assert_eq!(address(&[("fs.s3a.endpoint", "s3.eu-central-1.amazonaws.com")]).1, "eu-central-1");
        assert_eq!(address(&[("fs.s3a.endpoint", "s3.amazonaws.com")]).1, "us-east-1");
    }
}
