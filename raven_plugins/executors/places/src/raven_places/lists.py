"""The places that the policy knows by name. Those with no leading slash are in the user's home."""

CREDENTIALS = (
    *(".ssh", ".gnupg", ".password-store", ".local/share/keyrings", "Library/Keychains"),
    *(".aws", ".azure", ".config/gcloud", ".kube", ".docker", ".vault-token", ".config/rclone"),
    *(".netrc", ".git-credentials", ".config/git/credentials", ".config/gh", ".pgpass", ".my.cnf"),
    *(".npmrc", ".pypirc", ".cargo/credentials.toml", ".cache/huggingface/token"),
    *(".terraform.d/credentials.tfrc.json", ".claude/.credentials.json", ".codex/auth.json"),
    *(".mozilla", ".config/google-chrome", ".config/chromium", ".bash_history", ".zsh_history"),
    *(".Xauthority", "snap/firefox", ".local/share/fish/fish_history", ".claude.json", ".s3cfg"),
    *(".cache/huggingface/stored_tokens", ".cargo/credentials", ".gem/credentials"),
    *(".m2/settings.xml", ".gradle/gradle.properties", ".config/containers/auth.json"),
    *(".config/hub", ".config/glab-cli", ".config/sops"),
)
RUN_LATER = (
    *(".profile", ".bashrc", ".bash_profile", ".bash_login", ".bash_logout", ".bash_aliases"),
    *(".zshrc", ".zshenv", ".zprofile", ".zlogin", ".zlogout", ".cshrc", ".tcshrc", ".config/fish"),
    *(".gitconfig", ".config/git", ".vimrc", ".config/nvim", ".tmux.conf", ".local/bin", "bin"),
    *(".xprofile", ".xinitrc", ".config/autostart", ".config/systemd", "Library/LaunchAgents"),
)
# In a git folder. The last two make git read further settings.
GIT_RUN_LATER = ("hooks", "config", "config.worktree", "commondir")

# Other programs' files, sockets and memory. A sandbox has its own.
PRIVATE = ("/tmp", "/var/tmp", "/run", "/dev/shm", "/proc")
PRIVATE_ON_MAC = ("/private/tmp", "/private/var/tmp", "/private/var/run", "/private/var/folders")

# All that `confine` leaves readable.
SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/sys", "/nix", "/snap"),
    *("/home/linuxbrew", "/System/Library", "/System/Volumes/Preboot", "/Library", "/Applications"),
    *("/private/var/db", "/private/var/select"),
)
TOOLCHAINS = (
    *(".pyenv", ".local/share/uv", ".cargo", ".rustup", ".nvm", ".volta", ".bun", ".sdkman"),
    *(".rbenv", ".asdf", ".local/share/mise", ".local/bin", ".gitconfig", ".config/git"),
)
