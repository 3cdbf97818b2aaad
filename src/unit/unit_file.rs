//! Reads the settings of a systemd unit file that are lists of words.

/// Each word that a section, such as `[Install]`, assigns, with its key.
pub fn section_words(text: &str, wanted: &str) -> Vec<(String, String)> {
    let mut found = Vec::new();
    let mut section = "";
    let joined = text.replace("\r\n", "\n").replace("\\\n", " ");
    for line in joined.lines().map(str::trim) {
        if line.starts_with('[') {
            section = line;
        } else if let Some((key, words)) = line.split_once('=').filter(|_| section == wanted) {
            let words = words.split_whitespace();
            found.extend(words.map(|word| (key.trim().to_owned(), word.to_owned())));
        }
    }
    found
}
