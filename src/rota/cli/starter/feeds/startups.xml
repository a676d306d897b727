<?xml version="1.0" encoding="utf-8"?>
<feed xmlns="http://www.w3.org/2005/Atom">
  <title>Example Startups</title>
  <subtitle>A sample feed. Every company in it is made up.</subtitle>
  <id>https://startups.example.com/</id>
  <entry>
    <title>Brinebox raises a seed round for salt-water home batteries</title>
    <link href="https://brinebox.example.com/seed"/>
    <id>https://startups.example.com/brinebox</id>
    <summary>Its cells cannot catch fire, and are sized for a rooftop's solar energy.</summary>
  </entry>
  <entry>
    <title>Crumbtrail delivers sourdough by cargo bike</title>
    <link href="https://crumbtrail.example.com/hello"/>
    <id>https://startups.example.com/crumbtrail</id>
    <summary>A loaf on the doorstep before seven, by subscription.</summary>
  </entry>
  <entry>
    <title>Duskwell's rechargeable lithium pack powers a house through the night</title>
    <link href="https://duskwell.example.com/pack"/>
    <id>https://startups.example.com/duskwell</id>
    <summary>It charges from rooftop photovoltaic panels, and saves their electricity for later.</summary>
  </entry>
  <entry>
    <title>Ledgerfinch automates invoices for dentists</title>
    <link href="https://ledgerfinch.example.com/beta"/>
    <id>https://startups.example.com/ledgerfinch</id>
    <summary>The beta is open to small practices.</summary>
  </entry>
</feed>
