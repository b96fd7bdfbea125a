//! The derive behind ryarn-mapreduce's keys and values.
