// Tell the server the reader's zone. It shows and reads every time in that zone.
document.cookie = `timezone=${encodeURIComponent(
  Intl.DateTimeFormat().resolvedOptions().timeZone,
)}; path=/; max-age=31536000; samesite=lax`;
