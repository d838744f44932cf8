//! The forms that settings take as text.

use crate::namesrv::check_host_and_port;
use crate::server::Listen;
use std::net::{SocketAddr, ToSocketAddrs};
use std::{fmt::Display, io, str::FromStr, time::Duration};

/// The most that the kernel's affinity mask is asked about.
const CPUS_MAX: usize = 1024;

/// An address to listen on.
#[derive(Clone, Debug)]
pub struct Address(pub SocketAddr);

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = text
            .to_socket_addrs()
            .map_err(|cause| format!("{cause}; give HOST:PORT, such as 0.0.0.0:7600"))?;
        found.min_by_key(SocketAddr::is_ipv6).map(Self).ok_or_else(|| "the host has no address".into())
    }
}

/// Times, with spaces or commas between.
#[derive(Clone, Debug)]
pub struct Levels(pub Vec<Duration>);

impl FromStr for Levels {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = |level| {
            humantime::parse_duration(level).map_err(|cause| format!("{level:?} is not a time: {cause}"))
        };
        let levels = text.split(|it: char| it == ',' || it.is_whitespace()).filter(|level| !level.is_empty());
        levels.map(parse).collect::<Result<_, _>>().map(Self)
    }
}

/// A list as `taskset` takes it.
#[derive(Clone, Debug, PartialEq)]
pub struct Cpus(pub Vec<usize>);

impl FromStr for Cpus {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut cpus = Vec::new();
        for item in text.split(',') {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            let number = |text: &str| text.trim().parse::<usize>().ok().filter(|cpu| *cpu < CPUS_MAX);
            let range = number(first).zip(number(last)).filter(|(first, last)| first <= last);
            let (first, last) =
                range.ok_or_else(|| format!("{item:?} is not a CPU or a range such as 0-3"))?;
            if let Some(twice) = cpus.iter().find(|cpu| (first..=last).contains(cpu)) {
                return Err(format!("CPU {twice} is listed twice"));
            }
            cpus.extend(first..=last);
        }
        Ok(Self(cpus))
    }
}

/// A value, or the word `off`.
#[derive(Clone, Debug)]
pub struct OrOff<T>(Option<T>);

impl<T> OrOff<T> {
    pub fn listen<U>(self, place: impl FnOnce(T) -> U) -> Listen<U> {
        self.0.map(place).map_or(Listen::Off, Listen::At)
    }
}

impl<T: FromStr<Err: Display>> FromStr for OrOff<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let value = (!text.eq_ignore_ascii_case("off")).then(|| text.parse());
        value.transpose().map(Self).map_err(|cause| format!("{cause}; or say off"))
    }
}

/// A `host:port` for others to connect to. The host is kept as a name.
#[derive(Clone, Debug)]
pub struct Advertised(pub String);

impl FromStr for Advertised {
    type Err = io::Error;

    fn from_str(text: &str) -> io::Result<Self> {
        check_host_and_port(text).map(|()| Self(text.into()))
    }
}

/// At least one `host:port`, with commas or semicolons between.
#[derive(Clone, Debug)]
pub struct NameServers(pub Vec<String>);

impl FromStr for NameServers {
    type Err = io::Error;

    fn from_str(text: &str) -> io::Result<Self> {
        let addrs = text.split([',', ';']).map(str::trim).filter(|addr| !addr.is_empty());
        let addrs: Vec<_> = addrs.map(|addr| Ok(addr.parse::<Advertised>()?.0)).collect::<io::Result<_>>()?;
        if addrs.is_empty() { Err(io::Error::other("it names no HOST:PORT")) } else { Ok(Self(addrs)) }
    }
}

/// Yes or no.
#[derive(Clone, Debug)]
pub struct Switch(pub bool);

impl FromStr for Switch {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_ascii_lowercase().as_str() {
            "true" | "on" | "yes" => Ok(Self(true)),
            "false" | "off" | "no" => Ok(Self(false)),
            _ => Err("it is neither true nor false"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_lists_parse() {
        assert_eq!("4, 0-2".parse(), Ok(Cpus(vec![4, 0, 1, 2])));
        for bad in ["", "3-1", "0,,1", "0-2,1", "0-99999999999", "all"] {
            assert!(bad.parse::<Cpus>().is_err(), "{bad}");
        }
    }
}
