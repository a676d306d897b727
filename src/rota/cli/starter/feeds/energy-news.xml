<?xml version="1.0" encoding="utf-8"?>
<rss version="2.0">
  <channel>
    <title>Example Energy News</title>
    <link>https://news.example.com/</link>
    <description>A sample feed. Every company in it is made up.</description>
    <item>
      <title>Cellarvolt builds home batteries that store a week of solar energy</title>
      <link>https://cellarvolt.example.com/launch</link>
      <description>The company builds its iron-based home battery in Porto, and ships across Europe from spring.</description>
    </item>
    <item>
      <title>Gullwake finishes its first floating wind farm</title>
      <link>https://gullwake.example.com/first-farm</link>
      <description>Twelve turbines now ride at anchor forty kilometres offshore.</description>
    </item>
    <item>
      <title>Secondwatt turns old bus batteries into home storage</title>
      <link>https://secondwatt.example.com/home</link>
      <description>Retired packs are tested, rebuilt in Tartu and sold to households in northern Europe.</description>
    </item>
    <item>
      <title>Slidewright, a consultancy, opens a home battery practice</title>
      <link>https://slidewright.example.com/practice</link>
      <description>The consultancy will advise utilities on pricing.</description>
    </item>
  </channel>
</rss>
